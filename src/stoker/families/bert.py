"""The name by which conversions know an encoder's family."""

from stoker.families.encoders.base import EncoderFamily

Bert = EncoderFamily
