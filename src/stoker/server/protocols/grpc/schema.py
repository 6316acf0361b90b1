"""The messages of the Open Inference Protocol.

They are built in a pool of their own, so that a client's classes of the same names can share the process.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SERVICE = "inference.GRPCInferenceService"

# A field's number is its place, from 1. "*" repeats it. A map travels as a list of keys with values.
_MODEL = {"name": "string", "version": "string"}
_FORM = {"name": "string", "datatype": "string", "shape": "*int64"}
_EXCHANGE = {"model_name": "string", "model_version": "string", "id": "string", "parameters": "*Parameter"}
_MESSAGES: dict[str, dict[str, str]] = {
    "ServerLiveRequest": {},
    "ServerLiveResponse": {"live": "bool"},
    "ServerReadyRequest": {},
    "ServerReadyResponse": {"ready": "bool"},
    "ServerMetadataRequest": {},
    "ServerMetadataResponse": _MODEL | {"extensions": "*string"},
    "ModelReadyRequest": _MODEL,
    "ModelReadyResponse": {"ready": "bool"},
    "ModelMetadataRequest": _MODEL,
    "ModelMetadataResponse": {
        "name": "string",
        "versions": "*string",
        "platform": "string",
        "inputs": "*Form",
        "outputs": "*Form",
    },
    "ModelInferRequest": _EXCHANGE | {"inputs": "*Tensor", "outputs": "*Wanted", "raw": "*bytes"},
    "ModelInferResponse": _EXCHANGE | {"outputs": "*Tensor", "raw": "*bytes"},
    "Form": _FORM,
    "Tensor": _FORM | {"parameters": "*Parameter", "contents": "Contents"},
    "Wanted": {"name": "string", "parameters": "*Parameter"},
    "Parameter": {"key": "string", "value": "Value"},
    "Value": {kind: kind for kind in ("bool", "int64", "string", "double", "uint64")},
    "Contents": {
        kind: f"*{kind}"
        for kind in ("bool", "int32", "int64", "uint32", "uint64", "float", "double", "bytes")
    },
}


def _build() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="inference", package="inference", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, written) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number)
            kind = written.removeprefix("*")
            field.label = field.LABEL_OPTIONAL if kind == written else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".inference.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
        if name == "Value":
            message.oneof_decl.add(name="choice")
            for field in message.field:
                field.oneof_index = 0
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return {
        name: message_factory.GetMessageClass(described.message_types_by_name[name]) for name in _MESSAGES
    }


CLASSES = _build()
