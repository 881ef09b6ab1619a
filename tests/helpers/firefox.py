"""A minimal WebDriver BiDi client for Firefox, which Playwright supports only in its own build."""

import json
import subprocess
from contextlib import contextmanager
from itertools import count

from websockets.sync.client import connect

from tests.helpers.commands import TIMEOUT_SECONDS, require_programs, wait_until

# The tests open only local files, so Firefox needs to resolve no host name.
_PREFERENCES = """
user_pref("network.dns.disabled", true);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("dom.navigation.locationChangeRateLimit.count", 0);
user_pref("dom.navigation.navigationRateLimit.count", 0);
"""


class FirefoxPage:
    """A tab with the `goto` and `evaluate` methods of a Playwright page."""

    def __init__(self, connection):
        self._connection = connection
        self._command_ids = count(1)
        self.errors = []
        self._send_command("session.new", capabilities={})
        self._send_command("session.subscribe", events=["log.entryAdded"])
        self._context = self._send_command("browsingContext.create", type="tab")["context"]
        viewport = {"width": 1280, "height": 800}
        self._send_command("browsingContext.setViewport", context=self._context, viewport=viewport)

    def _send_command(self, method, **params):
        command_id = next(self._command_ids)
        self._connection.send(json.dumps({"id": command_id, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv(TIMEOUT_SECONDS))).get("id") is None:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def goto(self, url):
        self._send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def evaluate(self, function, argument=None):
        """Call the JavaScript `function` with `argument`, and return its result through JSON."""
        response = self._send_command(
            "script.evaluate",
            expression=f"Promise.resolve(({function})({json.dumps(argument)}))"
            ".then((result) => JSON.stringify(result ?? null))",
            target={"context": self._context},
            awaitPromise=True,
        )
        assert response["type"] == "success", response["exceptionDetails"]["text"]
        return json.loads(response["result"]["value"])


@contextmanager
def launch_firefox(profile_directory):
    """Start a headless Firefox with a new profile in `profile_directory`, and provide a page."""
    (profile_directory / "user.js").write_text(_PREFERENCES)
    argv = [require_programs("firefox-esr"), "--headless", "--no-remote"]
    argv += ["--profile", profile_directory, "--remote-debugging-port", "0"]
    address_path = profile_directory / "WebDriverBiDiServer.json"
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: address_path.exists() and address_path.read_text().endswith("}"))
            address = json.loads(address_path.read_text())
            url = f"ws://{address['ws_host']}:{address['ws_port']}/session"
            with connect(url, max_size=None, proxy=None, ping_interval=None) as connection:
                yield FirefoxPage(connection)
        finally:
            process.terminate()
