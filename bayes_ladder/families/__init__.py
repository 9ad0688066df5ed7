"""How is a row, or a variable, distributed? `family.Family` has the contract."""

import importlib

# Importing a file registers its families. Messages list them in this order.
for _file in (
    "flat", "normal", "student_t", "binomial", "poisson", "negative_binomial", "gamma", "beta",
    "transformed_normal", "mixture", "zero_inflated", "correlations", "placeholders",
    "on_the_line", "positive", "bounded",
):  # fmt: skip
    importlib.import_module(f"{__name__}.{_file}")
