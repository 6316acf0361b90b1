"""What models run on. Each device is a package that fills in `models/device.py`."""
