"""What may be spent, by name.

Time is in nanoseconds by the routes' own estimates, never by a clock, so results repeat. Memory is
in numbers held at once. A budget may lower precision or choose between two ways to one answer. It
never switches a check off.
"""

# One evaluation of a route that costs less than this is...
#: ...cheap enough to repeat freely: to measure whole Hessians, and to try further starts.
CHEAP_EVALUATION = 3e6
#: ...not worth remembering.
FORGETTABLE_EVALUATION = 1e6
#: ...so quick that a sampler starts again with smaller steps after a single divergence.
TRIVIAL_EVALUATION = 3e5
#: ...spent mostly in the interpreter, so that chains gain nothing from threads.
INTERPRETED_EVALUATION = 2e5
#: ...cheap enough to measure Laplace's error with a fine rule in place of a coarse one.
FINELY_CHECKED_EVALUATION = 2e7

#: Time for the nodes of one average over η, and again for the cloud of η's own quantiles.
AVERAGING = 5e8
#: Time for the map that places those points.
MAPPING = 2e9
#: Time for distinct values of η among draws.
DRAWING = 1e9
#: Time for exact profiles of one table. Beyond it, each level is profiled with the rest held.
PROFILING = 3e9
#: Time for scattered starts, where θ's density may have several peaks.
RESTARTING = 1e8
#: Time for distinct values of η in expectation propagation.
PROPAGATING = 1e8

#: The most draws × values that are ever held: 1.6 GB.
MOST_VALUES = 200_000_000
#: Draws × values in each of `idata`'s `log_likelihood` and `log_prior`: 160 MB.
DENSITY_VALUES = 20_000_000
#: Values in one batch of draws.
BATCH_VALUES = 4_000_000
#: Values in the fixed sample behind summaries that have no closed form.
SAMPLE_VALUES = 40_000_000
#: Draws × rows behind one prediction that has no closed form.
PREDICTION_VALUES = 20_000_000
#: Values drawn for one contrast that has no closed form.
CONTRAST_VALUES = 100_000_000
#: Ranks kept from all draws, at up to four bytes each.
RANK_VALUES = 50_000_000
#: Values drawn to check a sampler against the closed form.
CHECK_VALUES = 20_000_000
#: Vectors × (rows + values) at which one comparison of `check` evaluates the joint model.
JOINT_CHECK_VALUES = 50_000_000
#: Groups × values of sigma along a conjugate pair's profile.
PROFILE_VALUES = 2_000_000
