"""A real Chromium, with no screen and no traffic of its own."""

import os
import shutil

from selenium import webdriver

_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
)


def chromium(zone="Asia/Tokyo"):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or shutil.which("chromium-browser")
    for flag in [*_FLAGS.split(), "lang=en-US", "window-size=1280,900", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    browser = webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))
    browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": zone})
    return browser
