"""How far two models' choices of the next token are apart, from the few top logprobs that an engine returns."""

import math
from collections.abc import Mapping

_TINY = 1e-9


def kl(old: Mapping[str, float], new: Mapping[str, float]) -> float:
    """KL(old || new) in nats, from each side's logprobs by token. It never overstates the true figure.

    Tokens that a side leaves out share one bucket. That alone would call two disjoint lists equal, so a token which
    `new` leaves out, and which would need more than the least that `new` lists, gets just that much.
    """
    p, q = ({token: math.exp(min(0.0, value)) for token, value in side.items()} for side in (old, new))
    buckets = [(p[token], q[token]) for token in p if token in q]
    rest_p, rest_q = (1 - sum(bucket[side] for bucket in buckets) for side in (0, 1))
    most = min(*q.values(), max(_TINY, 1 - sum(q.values())))
    for share in sorted((p[token] for token in p if token not in q), reverse=True):
        if share * rest_q <= most * rest_p:
            break
        buckets.append((share, most))
        rest_p, rest_q = rest_p - share, rest_q - most
    buckets.append((rest_p, rest_q))
    return max(0.0, sum(one * math.log(one / max(other, _TINY)) for one, other in buckets if one > _TINY))
