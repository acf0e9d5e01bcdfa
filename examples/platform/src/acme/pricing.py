"""How an order's price becomes revenue."""

VAT_PERCENT = 20


def net_cents(gross_cents):
    return round(gross_cents * 100 / (100 + VAT_PERCENT))
