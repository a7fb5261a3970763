"""The same few actions in Chromium and in Firefox, as input from a mouse, keys and a finger."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

from support.browser import chromium

HEIGHT = 900
_FIREFOX_KEYS = {
    "Enter": "\ue006", "Shift": "\ue008", "Escape": "\ue00c", "ArrowLeft": "\ue012",
    "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015",
}  # fmt: skip
_SWITCHED_OFF = (
    "app.normandy.enabled",
    "app.update.auto",
    "browser.newtabpage.enabled",
    "browser.region.update.enabled",
    "browser.safebrowsing.malware.enabled",
    "browser.safebrowsing.phishing.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "datareporting.usage.uploadEnabled",
    "dom.push.connection.enabled",
    "extensions.blocklist.enabled",
    "extensions.systemAddon.update.enabled",
    "extensions.update.enabled",
    "media.gmp-manager.updateEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
    "toolkit.telemetry.unified",
)
_PREFERENCES = {
    **dict.fromkeys(_SWITCHED_OFF, False),
    "browser.region.network.url": "",
    # What has no switch of its own then finds no server, by name or through a proxy.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "marionette.port": 0,
    # For the style that lets the window be as narrow as a phone.
    "toolkit.legacyUserProfileCustomizations.stylesheets": True,
}


class Tab:
    """A subclass gives `open`, `evaluate`, `point`, `click_at`, `touch` and `press`."""

    def settle(self):
        """An event may be delivered in one frame, and drawn in the next."""
        self.evaluate("new Promise((r) => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def each(self, selector, expression):
        """`expression` is about an element `e`."""
        self.settle()
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((e) => {expression})")

    def texts(self, selector):
        """Of those that are shown, with white space made plain."""
        found = self.each(selector, "e.checkVisibility() ? e.innerText : null")
        return [" ".join(each.split()) for each in found if each is not None]

    def text(self, selector):
        return " ".join(self.texts(selector))

    def box(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")[0]

    def reach(self, selector):
        """Scrolls to it, and gives its box."""
        self.evaluate(
            f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'center'}})"
        )
        return self.box(selector)

    def click(self, selector):
        box = self.reach(selector)
        self.click_at(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


class ChromiumTab(Tab):
    def __init__(self, page):
        self._page, self._devtools = page, page.context.new_cdp_session(page)
        self.evaluate, self.press = page.evaluate, page.keyboard.press
        self.point, self.click_at = page.mouse.move, page.mouse.click

    def open(self, path, width=1000):
        self._page.set_viewport_size({"width": width, "height": HEIGHT})
        self._page.goto(path.as_uri())

    def touch(self, *points):
        steps = [("touchMove" if n else "touchStart", [each]) for n, each in enumerate(points)]
        for kind, fingers in (*steps, ("touchEnd", [])):
            event = {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in fingers]}
            self._devtools.send("Input.dispatchTouchEvent", event)


class FirefoxTab(Tab):
    """Speaks Marionette, which is built into Firefox: each message is its length, ":" and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self._send("NewSession")

    def open(self, path, width=1000):
        self._send("SetWindowRect", width=width, height=HEIGHT)
        self._send("Navigate", url=path.as_uri())
        assert self.evaluate("innerWidth") == width

    def evaluate(self, expression):
        return self._send("ExecuteScript", script=f"return {expression}", args=[])["value"]

    def point(self, x, y):
        self._pointer("mouse", _move(x, y))

    def click_at(self, x, y):
        self._pointer("mouse", _move(x, y), _button("pointerDown"), _button("pointerUp"))

    def touch(self, *points):
        first, *rest = (_move(*each) for each in points)
        self._pointer("touch", first, _button("pointerDown"), *rest, _button("pointerUp"))

    def press(self, chord):
        keys = [_FIREFOX_KEYS.get(each, each) for each in chord.split("+") if each] or ["+"]
        actions = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp") for key in keys]
        self._send("PerformActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def _pointer(self, kind, *actions):
        source = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}}
        self._send("PerformActions", actions=[{**source, "actions": actions}])

    def _send(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result

    def _receive(self):
        digits = b""
        while (byte := self._stream.read(1)).isdigit():
            digits += byte
        return json.loads(self._stream.read(int(digits)))


def _move(x, y):
    return {"type": "pointerMove", "x": round(x), "y": round(y)}


def _button(kind):
    return {"type": kind, "button": 0}


@contextlib.contextmanager
def chromium_tab():
    with chromium() as browser:
        page, errors = browser.new_page(has_touch=True), []
        page.on("pageerror", lambda error: errors.append(error))
        yield ChromiumTab(page)
        assert errors == []


def find_firefox():
    return shutil.which("firefox-esr") or shutil.which("firefox")


@contextlib.contextmanager
def firefox_tab(profile):
    """`profile` is an empty folder, which is Firefox's home too."""
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    (profile / "chrome").mkdir()
    (profile / "chrome" / "userChrome.css").write_text("* { min-width: 0 !important }")
    command = [find_firefox(), "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = {"HOME": str(profile), "PATH": os.defpath, "MOZ_CRASHREPORTER_DISABLE": "1"}
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, env=environment))
        stack.callback(process.terminate)
        port, deadline = profile / "MarionetteActivePort", time.monotonic() + 120
        while not (port.exists() and port.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.1)
        address = "127.0.0.1", int(port.read_text())
        connection = stack.enter_context(socket.create_connection(address, timeout=120))
        yield FirefoxTab(stack.enter_context(connection.makefile("rwb")))
