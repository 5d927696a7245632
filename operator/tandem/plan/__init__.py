"""One deployment's pass, without I/O. Start at `reconcile_plan.plan`.

A replica count is decided in two steps. `replica_targets` gives each pool a target, from the spec or from
`tandem.autoscaling`. Then `tandem.rollout.planner` divides that target between the revisions.
"""
