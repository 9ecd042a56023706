"""The Southern Women table: associated pairs, and recommended events."""

from skbip import DirectRecommender, LeverageProjector
from skbip.datasets import load_southern_women

women = load_southern_women()

projector = LeverageProjector(n_edges=3, random_state=0).fit(women.data)
print("Pairs who meet more often than their numbers of events explain:")
for a, b in zip(*projector.graph_.nonzero(), strict=True):
    if a < b:
        pair = projector.pair_statistics(a, b)
        print(
            f"  {women.rows[a]} and {women.rows[b]}: "
            f"{pair.count} events, {pair.expected:.1f} expected"
        )

lists = DirectRecommender().fit(women.data).recommend(women.data[:3], k=2)
print("Events that each woman missed, and might have enjoyed:")
for name, events in zip(women.rows[:3], lists.items, strict=True):
    print(f"  {name}: {', '.join(women.columns[events.compressed()])}")
