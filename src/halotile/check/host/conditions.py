"""The conditions of a graph's if, while and switch nodes.

Each is a word of device memory, and its handle is its address. So a kernel sets it with a plain store.
"""

from halotile.check.catalog import Label
from halotile.check.elements import Element
from halotile.check.host.context import CallFailedError, Code, Context
from halotile.check.memory import Buffer

_WORD = Element("unsigned", 4, "uint")


class Conditions:
    REQUESTS = "condition_create condition_set condition_get"

    def __init__(self, context: Context) -> None:
        self._context = context
        self._words: dict[int, Buffer] = {}

    def condition_create(self) -> int:
        label = Label("a graph's condition", "global", _WORD, origin=self._context.where)
        word = self._context.memory.allocate(_WORD.size, label, written=False)
        self._words[word.address] = word
        return word.address

    def condition_set(self, handle: int, value: int) -> None:
        word = self._words[handle]
        word.data.view("u4")[0] = value
        if word.defined is not None:
            word.defined[:] = 255

    def condition_get(self, handle: int) -> int:
        context = self._context
        if context.sticky:
            raise CallFailedError(context.sticky, is_reported=True)
        if handle not in self._words:
            cause = "this node's handle is not from cudaGraphConditionalHandleCreate"
            raise context.fault("api-error", cause, Code.INVALID_VALUE)
        context.session.limits.enforce("in a graph's conditional node")
        word = self._words[handle]
        if word.defined is None or word.defined.all():
            return int(word.data.view("u4")[0])
        if not context.session.is_partial:
            hint = "set it in an earlier node, or create its handle with cudaGraphCondAssignDefault"
            context.find("uninitialized-read", "this node tests a condition that nothing has set", hint=hint)
        return 0
