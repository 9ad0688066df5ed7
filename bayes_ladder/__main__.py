"""`python -m bayes_ladder` is the command line."""

from bayes_ladder.cli import main

raise SystemExit(main())
