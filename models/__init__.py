"""Ready-made models. Each module has a title, a `spec` and a `table()`."""

NAMES = (
    "eight_schools",
    "batting",
    "ships",
    "sleepstudy",
    "bcg",
    "robotic_arms",
    "robotic_arms_noise",
)
