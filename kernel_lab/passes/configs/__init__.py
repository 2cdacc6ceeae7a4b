"""What is known about configs. Policy stays apart from mechanism, which is in `passes/tiling.py`.

problems    What a kernel's config has to suit: its extents, its memory and the target.
defaults    `default(problem)`, with every heuristic and threshold.
knobs       Which knobs a kernel has, and `objection(config, problem)` to an illegal one.
choosing    A config from what the user asked for, and the `neighbours` of one.
reasons     What the user is told about one.
by_hand     The tensor that a `schedule=` function transforms.
"""
