"""Chromium and Firefox behind one small interface. Selenium drives Firefox, as Playwright needs its own build."""

from importlib.resources import files

from harness import required
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 640}
AXE = files("axe_playwright_python").joinpath("axe.min.js").read_text(encoding="utf-8")


class Browser:
    def violations(self):
        """Of axe-core's rules for WCAG 2.2 A and AA, and its good practices."""
        self.run(f"() => {{ if (!window.axe) {{ {AXE} }} }}")
        found = self.run("async () => (await axe.run()).violations")
        return [(rule["id"], node["html"], node["failureSummary"]) for rule in found for node in rule["nodes"]]


class Chromium(Browser):
    def __init__(self, browser, size, **options):
        self.page = browser.new_context(viewport=size, has_touch=size == PHONE, **options).new_page()
        self.is_phone, self.open, self.reload = size == PHONE, self.page.goto, self.page.reload
        self.tap, self.click = self.page.touchscreen.tap, self.page.mouse.click
        self.press, self.type = self.page.keyboard.press, self.page.keyboard.type
        self.close = self.page.context.close

    def run(self, function, *arguments):
        return self.page.evaluate(f"(given) => ({function})(...given)", list(arguments))

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def screenshot(self, path):
        self.page.screenshot(path=path)


class Firefox(Browser):
    def __init__(self, size):
        options = webdriver.FirefoxOptions()
        options.binary_location, options.enable_bidi = required("SPANSTREAM_TEST_FIREFOX"), True
        options.add_argument("--headless")
        self.is_phone = size == PHONE
        for pointer in ["primary", "all"]:
            # A coarse pointer, or a fine one that hovers.
            options.set_preference(f"ui.{pointer}PointerCapabilities", 1 if self.is_phone else 6)
        options.set_preference("dom.w3c_touch_events.enabled", int(self.is_phone))
        options.set_preference("network.dns.offline-localhost", True)
        options.set_preference("network.dns.disabled", True)
        self.driver = webdriver.Firefox(options, webdriver.FirefoxService(required("SPANSTREAM_TEST_GECKODRIVER")))
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=size)
        self.open, self.reload, self.close = self.driver.get, self.driver.refresh, self.driver.quit

    def run(self, function, *arguments):
        return self.driver.execute_script(f"return ({function})(...arguments)", *arguments)

    def point(self, kind, start, end=None):
        actions = ActionBuilder(self.driver, mouse=PointerInput(kind, kind), duration=20)
        actions.pointer_action.move_to_location(*map(round, start)).pointer_down()
        if end:
            actions.pointer_action.move_to_location(*map(round, end))
        actions.pointer_action.pointer_up()
        actions.perform()

    def tap(self, x, y):
        self.point("touch", (x, y))

    def click(self, x, y):
        self.point("mouse", (x, y))

    def drag(self, start, end):
        self.point("mouse", start, end)

    def type(self, text):
        ActionChains(self.driver).send_keys(text).perform()

    def press(self, key):
        """`key` is as Playwright names it."""
        codes = {"Shift": Keys.SHIFT, "ArrowLeft": Keys.LEFT, "Enter": Keys.RETURN, "Escape": Keys.ESCAPE}
        keys, actions = [codes.get(part, part) for part in key.split("+")], ActionChains(self.driver)
        for code in keys:
            actions.key_down(code)
        for code in reversed(keys):
            actions.key_up(code)
        actions.perform()

    def screenshot(self, path):
        self.driver.save_screenshot(str(path))
