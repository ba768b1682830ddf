import base64
import json
from hashlib import sha256

import pytest
from nacl.signing import SigningKey

from tests.support import ecp, ecp_json, jsonl, record, sealed

SECRET = "5e" * 32
KEY, OTHER = SigningKey(bytes.fromhex(SECRET)), SigningKey(bytes(32))
RAW, OTHER_RAW = bytes(KEY.verify_key).hex(), bytes(OTHER.verify_key).hex()
DER = "302a300506032b6570032100" + RAW
PEM = "-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n"


def did(text):
    return "did:ecp:" + sha256(text.encode()).hexdigest()[:32]


def signed(agent, key=KEY):
    chained = sealed(record(0, agent))
    signature = key.sign(chained["chain"]["hash"].encode()).signature
    return chained | {"sig": "ed25519:" + signature.hex()}


def rules(document, *keys):
    options = [f"--key={key}" for key in keys]
    return ecp_json("validate", "-", *options, stdin=jsonl([document]))["rules"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"pub_key": RAW, "priv_key": SECRET}),
        json.dumps({"pub_key": OTHER_RAW, "crypto_pub_key": RAW}),
        json.dumps({"public_key": DER}),
        PEM.format(base64.b64encode(bytes.fromhex(DER)).decode()),
        RAW.upper() + "\n",
    ],
    ids=["python", "migrated", "typescript", "pem", "hex"],
)
def test_every_kind_of_key_file(content, encoding, tmp_path):
    path = tmp_path / "a=b.key"
    path.write_text(content, encoding)
    assert rules(signed("bot"), path) == rules(signed("x=y"), f"x=y={path}") == {}
    assert rules(signed("bot", OTHER), path) == {"bad-signature": 1}


@pytest.mark.parametrize(
    ("agent", "keys", "is_trusted"),
    [
        (did(RAW), [RAW], True),
        (did(DER), [RAW], True),
        (did(RAW), [DER], True),
        (did("another"), [RAW], False),
        (did("another"), [f"{did('another')}={RAW}"], True),
        ("bot", [OTHER_RAW, RAW], True),
        ("bot", [f"helper={RAW}"], False),
        ("bot", [f"bot={OTHER_RAW}", RAW], False),
    ],
)
def test_who_may_sign_for_whom(agent, keys, is_trusted):
    assert rules(signed(agent), *keys) == ({} if is_trusted else {"bad-signature": 1})


def test_an_identity_file_names_its_agents(tmp_path):
    path = tmp_path / "identity.json"
    path.write_text(json.dumps({"did": did("old"), "agent_id": "bot", "public_key": DER}))
    assert rules(signed(did("old")), path) == {}
    assert rules(signed("bot", OTHER), path, OTHER_RAW) == {"bad-signature": 1}


def test_an_edit_that_was_hashed_again_fails_only_with_a_key():
    edited = sealed(signed("bot") | {"meta": {"flags": []}})
    assert (rules(edited), rules(edited, RAW)) == ({}, {"bad-signature": 1})


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"priv_key": SECRET}),
        json.dumps({"pub_key": "zz", "priv_key": SECRET}),
        json.dumps({"pub_key": RAW, "priv_key": SECRET})[:-1],
        f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----",
        SECRET * 2,
    ],
)
def test_a_private_key_is_never_shown(content, tmp_path):
    path = tmp_path / "key.json"
    path.write_text(content)
    log = jsonl([signed("bot")])
    runs = [ecp("validate", "-", f"--key={key}", stdin=log) for key in (path, content, SECRET[1:])]
    assert [run.exit_code for run in runs] == [2, 2, 2]
    assert all(SECRET[:12] not in run.output for run in [*runs, ecp("validate", path)])
