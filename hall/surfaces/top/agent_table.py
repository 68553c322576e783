"""The table of agents. Only visible rows are drawn, and the selection follows an agent, not a position."""

import time
from collections import Counter
from typing import ClassVar

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from hall.surfaces.top.labels import activity
from hall.surfaces.top.memory import format_bytes
from hall.surfaces.top.text_pane import strip_of
from hall.surfaces.top.view_state import Row
from hall.views import tree_state
from hall.views.text import cost_cell, format_duration, format_tokens, name_affixes, one_line
from hall.views.tree_frame import fit_width, tree_label

# Each column's heading, width and minimum screen width.
_COLUMNS = (("IDLE", 7, 36), ("TOKENS", 8, 60), ("COST", 9, 50), ("MEM", 7, 70))
_CLOCK_SECONDS = 0.8  # an unchanged snapshot each second still advances the idle times
_EMPTY = "No agent has run here yet. Try `hall run`, `hall spawn` or `hall chat`."
_KEYS = {
    "up,k": "move(-1)",
    "down,j": "move(1)",
    "pageup": "page(-1)",
    "pagedown": "page(1)",
    "home,g": "move(-1000000)",
    "end,G": "move(1000000)",
    "left,h": "fold",
    "right,l": "unfold",
}


class AgentTable(ScrollView, can_focus=True):
    # With priority, or a key for the agent could overtake the one that selects it.
    BINDINGS: ClassVar[list[BindingType]] = [Binding(*key, priority=True) for key in _KEYS.items()]

    class Moved(Message):
        """A key changed the selection or the rows."""

    def __init__(self) -> None:
        super().__init__()
        self.selected: Row | None = None
        self.rows: list[Row] = []  # those that are listed
        self.memory: dict[int, int] = {}  # by pid
        self.hides_ended = False
        self._all: dict[str, Row] = {}
        self._folded: dict[str, bool] = {}
        self._hidden: Counter[str] = Counter()  # by the agent that they are folded into
        self._last_child_of: dict[tree_state.Agent | None, tree_state.Agent] = {}
        self._label_width = 0
        self._painted = 0.0
        self._strips: dict[tuple[int, int], Strip] = {}  # by row and width
        self._is_chosen = False  # by the user

    @property
    def on_screen(self) -> list[Row]:
        return self.rows[self.scroll_offset.y :][: self._visible_rows]

    def show(self, rows: dict[str, Row]) -> None:
        if rows is self._all:
            if time.monotonic() - self._painted >= _CLOCK_SECONDS:
                self.repaint()
            return
        for at, row in enumerate(rows.values()):
            if row.record.parent_id is None and row.id not in self._folded:
                self._folded[row.id] = bool(at) and not row.record.live  # old trees stay out of the way
        before, self._all = self._all, rows
        was = self.selected and rows.get(self.selected.id)
        first = next(iter(rows.values()), None)
        # Until the user selects an agent, the selection moves from an ended tree to a new one.
        if was and first and not self._is_chosen and first.id not in before and not was.record.live:
            was = None
        self._list(was or first)

    def repaint(self) -> None:
        self._strips, self._painted = {}, time.monotonic()
        self.refresh()

    def select(self, agent_id: str) -> None:
        row = self._all[agent_id]
        for above in row.view.lineage()[:-1]:
            self._folded[above.id] = False
        self._list(row)
        self._go_to(row)

    def toggle_ended(self) -> None:
        self.hides_ended = not self.hides_ended
        if self.selected:
            self.select(self.selected.id)

    def action_move(self, steps: int) -> None:
        if self.selected:
            self._go_to(self.rows[min(max(self._at + steps, 0), len(self.rows) - 1)])

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self._visible_rows)

    def action_fold(self) -> None:
        if row := self.selected:
            is_open = row.view in self._last_child_of
            self._folded[row.id] = is_open or self._folded.get(row.id, False)
            self.select(row.id if is_open else row.record.parent_id or row.id)

    def action_unfold(self) -> None:
        if self.selected:
            self._folded[self.selected.id] = False
            self.select(self.selected.id)

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and 0 < offset.y <= len(self.on_screen):
            self._go_to(self.on_screen[offset.y - 1])

    def on_resize(self) -> None:
        self._scroll_to_selection()

    def render_line(self, y: int) -> Strip:
        width, at = self.scrollable_content_region.width, y - 1 + self.scroll_offset.y
        if not self.rows:
            return strip_of(Text(_EMPTY * (y == 0), "dim"), self, width)
        if y == 0:
            heads = [Text("  AGENT"), Text("STATE OR TOOL"), Text("TASK")]
            line = self._columns(heads, [head for head, _, _ in _COLUMNS], width)
            return strip_of(Text(line.plain, "dim"), self, width)
        if at >= len(self.rows):
            return strip_of(Text(), self, width)
        if (row := self.rows[at]) is self.selected:
            style = Style(reverse=True, bold=self.has_focus, dim=not self.has_focus)
            return strip_of(Text(self._line(row, width).plain, style), self, width)
        if (at, width) not in self._strips:
            self._strips[at, width] = strip_of(self._line(row, width), self, width)
        return self._strips[at, width]

    @property
    def _visible_rows(self) -> int:
        return max(self.size.height - 1, 1)

    @property
    def _at(self) -> int:
        return next((at for at, row in enumerate(self.rows) if row is self.selected), 0)

    def _list(self, selected: Row | None) -> None:
        """An agent that stays selected keeps its screen line, as far as scrolling allows."""
        stays = self.selected and selected and self.selected.id == selected.id
        line = self._at - self.scroll_offset.y
        kept = {view.id for view in selected.view.lineage()} if selected else set()
        folded_into: dict[str | None, str] = {}
        self.rows, self.selected, self._hidden = [], selected, Counter()
        for row in self._all.values():
            if holder := folded_into.get(row.record.parent_id):
                folded_into[row.id] = holder
                self._hidden[holder] += 1
            elif row.record.live or row.id in kept or not self.hides_ended:
                self.rows.append(row)
                if self._folded.get(row.id):
                    folded_into[row.id] = row.id
        self._last_child_of = {row.view.parent: row.view for row in self.rows}
        self._label_width = max(map(self._measure, self.rows), default=0)
        self.virtual_size = Size(0, len(self.rows) + 1)
        if stays:
            self.scroll_to(y=self._at - line, animate=False, force=True)
        else:
            self._scroll_to_selection()
        self.repaint()

    def _go_to(self, row: Row) -> None:
        self.refresh_line(self._at + 1)
        self.selected, self._is_chosen = row, True
        self.refresh_line(self._at + 1)
        self._scroll_to_selection()
        self.post_message(self.Moved())

    def _scroll_to_selection(self) -> None:
        at = self._at
        top = min(max(self.scroll_offset.y, at - self._visible_rows + 1), at)
        self.scroll_to(y=top, animate=False, force=True)

    def _measure(self, row: Row) -> int:
        extra = 2 * row.record.background + len(self._fold_mark(row))
        name = row.view.name.join(name_affixes(row.view.group, row.view.is_workflow))
        return 3 * row.record.depth + 2 + cell_len(name) + extra

    def _fold_mark(self, row: Row) -> str:
        return f" +{self._hidden[row.id]}" if row.id in self._hidden else ""

    def _line(self, row: Row, width: int) -> Text:
        agent, now = row.record, time.time()
        label = tree_label(row.view, self._last_child_of, now, final=True).append(self._fold_mark(row), "dim")
        tokens, memory = agent.spend.usage.tokens, self.memory.get(row.pid or 0)
        figures = [
            format_duration(now - agent.last_activity) if agent.live else "",
            format_tokens(tokens) if tokens else "",
            cost_cell(agent.spend.cost) if tokens or agent.spend.cost_usd != 0 else "",
            format_bytes(memory) if memory else "",
        ]
        task = Text(one_line(f"@{agent.node} " * bool(agent.node) + agent.description, 80), "dim")
        return self._columns([label, activity(row, now), task], figures, width)

    def _columns(self, texts: list[Text], figures: list[str], width: int) -> Text:
        end = "".join(
            figure.rjust(cells)
            for figure, (_, cells, needed) in zip(figures, _COLUMNS, strict=True)
            if width >= needed
        )
        rest = width - len(end)
        label = min(max(self._label_width, 8), rest // 2)
        rest -= label + 2
        task = min(rest * 2 // 5, rest - 26, 60)  # what it is doing matters more than what it was asked
        widths = (label, rest - task - 2, task) if task >= 10 else (label, rest)
        cells = (fit_width(text, max(size, 1)) for text, size in zip(texts, widths, strict=False))
        return Text("  ").join(cells).append(end)
