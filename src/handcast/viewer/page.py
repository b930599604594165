"""What viser's page lacks: dropping a file on it, telling a reload from a new tab, and text of a fixed height."""

import secrets
from collections.abc import Iterable
from html import escape

import viser
from viser._messages import RunJavascriptMessage

# A tab's session storage outlives a reload, and the server can only read local storage.
_SCRIPT = """
localStorage.setItem("viser-user:NAME", sessionStorage.getItem("handcast") ?? "");
sessionStorage.setItem("handcast", "NAME");
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  const input = document.querySelector("input[type=file]");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!input) return;
  input.files = event.dataTransfer.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
};
"""


def introduce(client: viser.ClientHandle) -> tuple[str, str]:
    """A new name for this page, and the one that its tab had before, if any."""
    name = secrets.token_hex(16)
    client._websock_connection.queue_message(RunJavascriptMessage(_SCRIPT.replace("NAME", name)))
    try:
        before = client.local_storage.get_item(name, timeout=5)
    except (TimeoutError, RuntimeError):  # A browser may forbid storage.
        return name, ""
    client.local_storage.remove_item(name)
    return name, before or ""


class TextBox:
    """It keeps its height, so that no control moves. Whatever it is given stays text."""

    def __init__(self, gui: viser.GuiApi, name: str, lines: int) -> None:
        style = f"height:{1.3 * lines}em;font-size:12px;line-height:1.3;margin:0 12px 8px;overflow:hidden auto"
        self._start = f'<div role="status" aria-label="{name}" style="{style};overflow-wrap:anywhere">'
        self._html = gui.add_html(f"{self._start}</div>")

    def show(self, lines: Iterable[str], is_error: bool = False) -> None:
        style = ' style="color:#ff8787"' * is_error
        self._html.content = self._start + "".join(f"<div{style}>{escape(line)}</div>" for line in lines) + "</div>"
