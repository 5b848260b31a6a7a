"""Off-policy evaluation: what another way of choosing would have earned on logged decisions.

`decisions` reads them, `replay` finds what the policy would have chosen, and `estimate` weighs their outcomes.
"""
