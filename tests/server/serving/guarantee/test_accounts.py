from edgepacb_server.bounds.ledger import Ledger, Promise
from edgepacb_server.serving.guarantee.accounts import Account

PROMISE = Promise(0.01, 0.05, 232)  # a capacity of 100


def test_a_level_is_left_well_above_where_it_was_entered():
    account, levels = Account("feed:gate", Ledger(PROMISE)), []
    for account.ledger.balance in (26, 24, 49, 9, 19, 1, 3.9, 4.1, 21, 51, -5, 100):
        account.update_level()
        levels.append(account.level)
    assert levels == [0, 1, 1, 2, 2, 3, 3, 2, 1, 0, 3, 0]
