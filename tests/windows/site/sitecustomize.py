"""What a Python under Wine 8 needs in order to behave as on Windows."""

import ctypes
import os
import sys


def refuse(*arguments, **options):
    raise OSError(None, "A required privilege is not held by the client", None, 1314)


# Wine claims to make links, and makes none. Windows refuses them to an ordinary user.
os.symlink = refuse

# Wine starts its desktop when it is first needed. If that is by PDFium, it keeps that reader's pipes open.
if "pytest" in sys.orig_argv:
    ctypes.windll.user32.GetDesktopWindow()
