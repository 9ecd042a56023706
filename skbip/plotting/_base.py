"""The base class, colors and text helpers of the Displays."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from skbip._runtime import Array
from skbip._validation import Axis, NamedAxis, as_objects
from skbip.projection import BaseProjector, check_fitted_projector

# Okabe and Ito's palette, which stays distinct under color blindness.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, "#CC79A7", "#56B4E9", "#F0E442")
GREY, BLACK = "#B0B0B0", "#222222"
#: Text options under which "$" and "_" in a user's label are not parsed as math.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
LEGEND_BELOW: dict[str, Any] = {
    "frameon": False,
    "loc": "upper center",
    "bbox_to_anchor": (0.5, -0.12),
}

_DIRECTIONS = np.array([[1, -1, 0, 0, 1, -1, 1, -1], [0, 0, 1, -1, 1, 1, -1, -1]]).T
_LABEL_GAPS = 6, 14, 24, 36  # between a label and its marker, in typographic points
_LEADER = {"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "shrinkB": 1, "patchA": None}


class Display(ABC):
    """The data of a plot. `plot` sets the attributes `ax_` and `figure_`."""

    _figure_size: ClassVar[tuple[float, float]] = (7, 4.5)

    def plot(self, ax: Any = None, *, title: str | None = None) -> Self:
        """Draw the stored data.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.
        title : str, default=None
            The title, which is not parsed as mathtext.

        Returns
        -------
        self : Display
            The display, with `ax_` and `figure_`.
        """
        import matplotlib.pyplot as plt

        if ax is None:
            _, ax = plt.subplots(figsize=self._figure_size, layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        ax.spines[["top", "right"]].set_visible(False)
        if title is not None:
            ax.set_title(title, **LITERAL_TEXT)
        self._draw(ax)
        return self

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def get_named_rows(projector: BaseProjector, labels: Any) -> NamedAxis:
    check_fitted_projector(projector)
    return NamedAxis.from_names(Axis.from_labels(projector.row_labels_, "rows"), labels)


def symmetrize_graph(graph: sp.csr_array) -> sp.csr_array:
    """Give both directions of each edge the weight of greater magnitude."""
    return abs(graph).maximum(abs(graph.T)).multiply((graph + graph.T).sign()).tocsr()


def format_labels(values: Array) -> list[str]:
    return [str(value) for value in as_objects(values)]


def truncate_label(text: str, max_length: int = 44) -> str:
    """Remove the middle of a long label, since titles often differ at the end."""
    if len(text) <= max_length:
        return text
    n_suffix = max_length // 3
    return f"{text[: max_length - n_suffix - 1].rstrip()}…{text[-n_suffix:].lstrip()}"


def update_layout(ax: Any) -> None:
    """Run the layout engine of the root figure, so that text can be measured."""
    ax.figure.canvas.figure.draw_without_rendering()


def add_legend(ax: Any, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """Add a legend of (handle, text), where a text may hold "$" or start with "_"."""
    handles, texts = zip(*entries, strict=True)
    legend = ax.legend(handles, ["x"] * len(handles), frameon=False, **options)
    for artist, text in zip(legend.get_texts(), texts, strict=True):
        artist.set(text=truncate_label(text), **LITERAL_TEXT)


def label_points(
    ax: Any, points: ArrayLike, texts: Iterable[str], obstacles: ArrayLike = ()
) -> None:
    """Annotate `points` greedily in order, and omit labels that find no free position.

    A label overlaps no other label and none of `points` and `obstacles`. It gets a
    leader line if it is far from its point or near another one.
    """
    from matplotlib.patheffects import withStroke
    from matplotlib.transforms import Bbox

    update_layout(ax)
    points, pixels_per_point = np.reshape(points, (-1, 2)), ax.figure.dpi / 72
    bounds = ax.get_window_extent().padded(-pixels_per_point)
    pixels = ax.transData.transform(np.vstack([points, np.reshape(obstacles, (-1, 2))]))
    occupied = [Bbox([pixel, pixel]).padded(3 * pixels_per_point) for pixel in pixels]
    style = {
        "textcoords": "offset points",
        "fontsize": 8,
        "color": BLACK,
        "path_effects": [withStroke(linewidth=2, foreground="white")],
        "in_layout": False,
        **LITERAL_TEXT,
    }
    for xy, pixel, text in zip(
        points, pixels, map(truncate_label, texts), strict=False
    ):
        probe = ax.annotate(text, xy, (0, 0), **style)
        half_size = 0.53 * probe.get_window_extent().size  # wider at some resolutions
        probe.remove()
        for gap, direction in product(_LABEL_GAPS, _DIRECTIONS):
            center = pixel + (half_size + gap * pixels_per_point) * direction
            box = Bbox([center - half_size, center + half_size])
            is_inside = bounds.contains(*box.min) and bounds.contains(*box.max)
            if not is_inside or box.count_overlaps(occupied):
                continue
            other_pixels = pixels[(pixels != pixel).any(axis=1)]
            distances = np.hypot(
                *(other_pixels - other_pixels.clip(box.min, box.max)).T
            )
            is_ambiguous = (distances < 2 * gap * pixels_per_point).any()
            leader = {"relpos": (1 - direction) / 2, **_LEADER}
            ax.annotate(
                text,
                xy,
                gap * direction,
                ha=("center", "left", "right")[direction[0]],
                va=("center", "bottom", "top")[direction[1]],
                arrowprops=leader if gap > _LABEL_GAPS[0] or is_ambiguous else None,
                **style,
            )
            occupied.append(box.padded(pixels_per_point))
            break
