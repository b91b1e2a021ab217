"""A2A agent cards: conversion to 1.0, signing and verification."""

from pinfold.formats.cards.card import Card
from pinfold.formats.cards.convert import convert_card
from pinfold.formats.cards.protobuf import to_agent_card
from pinfold.formats.cards.signatures import claimed_keys, embedded_key, merge_signatures, sign_card
from pinfold.formats.cards.verify import read_card, verify_card

__all__ = [
    "Card",
    "claimed_keys",
    "convert_card",
    "embedded_key",
    "merge_signatures",
    "read_card",
    "sign_card",
    "to_agent_card",
    "verify_card",
]
