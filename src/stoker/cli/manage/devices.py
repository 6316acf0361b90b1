"""`stoker devices`: what models can run on."""

import json
from typing import Any

from stoker.cli.flags.common import JsonOption
from stoker.cli.output.display import note


def command(as_json: JsonOption = False) -> None:
    """List the devices that models can run on. It checks and times each GPU at its first use."""
    from stoker.api.devices import gpus
    from stoker.checks import thread_count
    from stoker.cli.output.columns import Figure, printable, table
    from stoker.devices.cpu.device import Cpu
    from stoker.errors import DeviceError
    from stoker.system.memory import free_memory
    from stoker.system.sizes import megabytes

    cpu, room = Cpu.chosen(thread_count(None)), free_memory()
    listed: list[dict[str, Any]] = [
        {"device": "cpu", "name": f"{cpu.name}, {cpu.threads} threads", "room": room.memory if room else None}
        | {"is_gpu": False, "fault": "", "speed_up": 1.0}
    ]
    try:
        for gpu in gpus():
            from stoker.devices.opencl import trial

            fault = trial.fault(cpu, gpu)
            speed_up = trial.speed_up(cpu, gpu) if gpu.is_real and not fault else None
            listed.append(
                {"device": gpu.label, "name": gpu.name, "room": gpu.room}
                | {"is_gpu": gpu.is_real, "fault": fault, "speed_up": speed_up}
            )
    except DeviceError as error:
        note(str(error))
    if as_json:
        print(json.dumps(listed))
        return
    rows = [
        (
            each["device"],
            printable(each["name"]),
            Figure(megabytes(each["room"]) if each["room"] else ""),
            printable(each["fault"])
            or (f"{each['speed_up']:.1f}x" if each["speed_up"] else "no GPU, so only by name"),
        )
        for each in listed
    ]
    print("\n".join(table(("Device", "Name", "Room", "Speed"), rows)).lstrip("\n"))
