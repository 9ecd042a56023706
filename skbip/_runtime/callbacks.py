"""Support for scikit-learn's callbacks, such as `ProgressBar`, in every `fit`.

The task tree of a fit has one subtask for each named pass over the data and for each
nested estimator. A pass has up to `_MAX_STEPS_PER_PASS` leaves. No partial model
exists before the fit ends, so a callback's request to stop is ignored.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from sklearn.callback import CallbackContext, CallbackSupportMixin, with_callbacks
from sklearn.utils.metadata_routing import process_routing

_MAX_STEPS_PER_PASS = 100


@dataclass
class _RunningFit:
    estimator: Any
    context: CallbackContext
    open_tasks: list[CallbackContext] = field(default_factory=list)

    def begin_task(self, task: CallbackContext) -> CallbackContext:
        self.open_tasks.append(task)
        return task.call_on_fit_task_begin(estimator=self.estimator)

    def end_task(self, task: CallbackContext) -> None:
        self.open_tasks.remove(task)
        task.call_on_fit_task_end(estimator=self.estimator)


class _ThreadState(threading.local):
    #: The innermost fit of this thread that reports to callbacks.
    fit: _RunningFit | None = None


_state = _ThreadState()


class FitCallbackMixin(CallbackSupportMixin):
    """Report the `fit` and `fit_transform` of every subclass to its callbacks."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for name in "fit", "fit_transform":
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, _wrap_fit(method))
        super().__init_subclass__(**kwargs)


def _wrap_fit(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        outer = _state.fit
        is_reentrant = outer is not None and outer.estimator is self
        if is_reentrant or not (outer or hasattr(self, "_skl_callbacks")):
            return method(self, *args, **kwargs)
        if outer is None or hasattr(self, "_parent_callback_ctx"):
            return _run_fit(self, method, args, kwargs)
        task = outer.context.subcontext(task_name=f"fit-{type(self).__name__}")
        with task.propagate_callback_context(self):
            outer.begin_task(task)
            result = _run_fit(self, method, args, kwargs)
            outer.end_task(task)
        return result

    return wrapper


@with_callbacks
def _run_fit(
    estimator: Any,
    method: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call `method` as the root task, and route other keywords to the callbacks."""
    parameters = inspect.signature(method).parameters
    routing = estimator.get_metadata_routing()
    names = routing.consumes("fit", kwargs.keys() - parameters.keys())
    metadata = {name: kwargs.pop(name) for name in names}
    routed = process_routing(estimator, "fit", **metadata).callback
    data = dict(zip("Xy", args, strict=False))
    data |= {name: kwargs[name] for name in "Xy" if name in kwargs}

    context = estimator._init_callback_context(method.__name__, max_subtasks=None)
    outer, _state.fit = _state.fit, None  # what a hook computes is no part of a fit
    try:
        context.call_on_fit_task_begin(
            estimator=estimator, metadata=routed.on_fit_task_begin, **data
        )
        _state.fit = fit = _RunningFit(estimator, context)
        result = method(estimator, *args, **kwargs)
        _state.fit = None
        for task in fit.open_tasks[::-1]:  # passes that stopped early
            fit.end_task(task)
        context.call_on_fit_task_end(
            estimator=estimator,
            metadata=routed.on_fit_task_end,
            reconstruction_attributes={},
            **data,
        )
    finally:
        _state.fit = outer
    return result


def report_steps[Step](
    steps: Iterator[Step], total: int, description: str | None
) -> Iterator[Step]:
    """Report `total` steps as a subtask of the running fit, if it has callbacks."""
    if (fit := _state.fit) is None or description is None or not total:
        return steps
    return _iterate_with_reports(fit, steps, total, description)


def _iterate_with_reports[Step](
    fit: _RunningFit, steps: Iterator[Step], total: int, description: str
) -> Iterator[Step]:
    n_leaves = min(total, _MAX_STEPS_PER_PASS)
    task = fit.begin_task(fit.context.subcontext(description, max_subtasks=n_leaves))
    leaf = fit.begin_task(task.subcontext("step"))
    for n_finished, step in enumerate(steps, 1):
        if n_finished == total:
            fit.end_task(leaf)
            fit.end_task(task)
        elif n_finished < total and n_finished * n_leaves // total > leaf.task_id:
            fit.end_task(leaf)
            leaf = fit.begin_task(task.subcontext("step"))
        yield step
