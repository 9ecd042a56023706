"""Bridging scores (Algorithm 1 of Onuma et al.), in `scores`.

The other modules compute each node's *pair sum*: the sum of (I - c A)^-1[u, v] over the
ordered pairs u != v of its neighbours. `exact` sums it. `hutchinson` estimates it, with
`short_paths` as the exact part and `push` for the nodes whose estimate is noisy.
"""
