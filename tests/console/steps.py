"""What a person does on a page."""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(text)


def pick(page, label):
    page.get_by_label(label, exact=True).check()
