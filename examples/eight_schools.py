"""Eight schools: a case where the lower stairs mislead, and full Bayes is needed.

Run: python examples/eight_schools.py [FOLDER]
"""

import sys
from pathlib import Path

import bayes_ladder as bl
from bayes_ladder.models import eight_schools


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "output")
    folder.mkdir(parents=True, exist_ok=True)
    ladder = bl.climb(eight_schools.spec, eight_schools.table(), seed=1)
    print(ladder)

    ml2, bayes = ladder["ml2"], ladder["bayes"]
    print(f"\nStair 3 puts tau, the spread between schools, at {float(ml2.point['tau']):g}.")
    print("But eight noisy results say little about tau. School A's 90% interval is")
    for reading, groups in [
        ("if that tau is taken as known", ml2.groups(plug_in=True)),
        ("on stair 3, which allows for other values", ml2.groups()),
        ("on stair 5", bayes.groups()),
    ]:
        print(f"  {groups.lower['A']:5.1f} to {groups.upper['A']:4.1f}  {reading}")

    print(f"\n{bl.check(bayes)}")
    bl.plot.stairs(ladder).savefig(folder / "eight_schools_stairs.png", dpi=150)
    bl.plot.evidence(ladder).savefig(folder / "eight_schools_evidence.png", dpi=150)
    bl.plot.group(bayes, "A").savefig(folder / "eight_schools_school_a.png", dpi=150)
    bl.report(ladder, folder / "eight_schools.html")
    print(f"\nThe pictures and the report are in {folder}.")


if __name__ == "__main__":
    main()
