from contextlib import closing

from edgepacb_server.bounds.ledger import Ledger, Promise
from edgepacb_server.serving.guarantee import accounts
from edgepacb_server.serving.guarantee.accounts import Account, AccountKey, Accounts
from edgepacb_server.serving.guarantee.state import StateStore

PROMISE = Promise(0.01, 0.05, 232)  # a capacity of 100


def test_a_level_is_left_well_above_where_it_was_entered():
    account, levels = Account(Ledger(PROMISE)), []
    for account.ledger.balance in (31, 29, 59, 9, 19, 1, 3.9, 4.1, 21, 61, -5, 100):
        account.update_level()
        levels.append(account.level)
    assert levels == [0, 1, 1, 2, 2, 3, 3, 2, 1, 0, 3, 0]


def test_eviction_refills_no_ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(accounts, "MAX_LEDGERS", 2)
    with closing(StateStore(tmp_path)) as store:
        books = Accounts(store, used_before=False)
        for sensor, balance in (("low", 10), ("high", 80), ("new", 50)):
            with books.transaction() as sql:
                books.use(sql, AccountKey(PROMISE, sensor)).ledger.balance = balance
        books = Accounts(store, used_before=False)
    assert {key.sensor for key in books.by_key} == {"low", "new"}
    assert [books.get(AccountKey(PROMISE, sensor)).ledger.balance for sensor in ("low", "high")] == [10, 80]
