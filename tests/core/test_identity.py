import json

import pytest

from tickbook.core.identity import Secrets, Storage


@pytest.mark.parametrize(
    ("connection", "masked"),
    [
        ({"url": "https://shop.example.com", "schema": "analytics", "user": "data"}, []),
        ({"dbHost": "db", "PGPORT": 5432, "AWS_REGION": "eu", "tls": True, "extra": None}, []),
        ({"hosts": ["one", "two"], "url": "http://[::1]:80/"}, []),
        ({"password": "hunter2", "pin": 4711, "code": "7"}, ["4711", "7", "hunter2"]),
        ({"url": "https://hooks.example.com/T0K3N"}, ["https://hooks.example.com/T0K3N"]),
        ({"url": "https://T0K3N@example.com"}, ["https://T0K3N@example.com"]),
        ({"url": "pg://etl:p%40ss@db"}, ["p%40ss", "p@ss", "pg://etl:p%40ss@db"]),
        ({"database": "pg://etl:hunter2@db/trips"}, ["hunter2"]),
        ({"database": "host=db password=hunter2 user=etl"}, ["hunter2"]),
        ({"user": {"token": "abcd"}, "service_account": "efgh"}, ["abcd", "efgh"]),
        ("a bare token", ["a bare token"]),
    ],
)
def test_every_value_is_secret_except_under_a_plain_key(connection, masked):
    assert Secrets(connections={"database": connection}).words() == masked


def test_the_fields_of_a_pasted_key_file_are_secret_one_by_one():
    pasted = json.dumps({"type": "service_account", "private_key": "abcd"})
    assert Secrets(connections={"cloud": pasted}).words() == ["abcd", pasted]


def test_an_identity_adds_plain_keys_but_its_storage_keys_stay_secret():
    secrets = Secrets(
        storage=Storage(access_key_id="id", secret_access_key="key", region="eu"),
        connections={"shop": {"Tenant": "acme", "token": "abcd"}},
        plain=["tenant", "secret_access_key"],
    )
    assert secrets.words() == ["abcd", "id", "key"]
