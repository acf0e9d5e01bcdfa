"""What a person does on a page."""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(text)


def pick(page, label):
    page.get_by_label(label, exact=True).check()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def upload(page, label, name, content):
    file = {"name": name, "mimeType": "text/plain", "buffer": content}
    page.get_by_label(label, exact=True).set_input_files(file)


def refusal_at(page, label):
    """The message that stands beside a field."""
    return page.locator(".field", has=page.get_by_label(label, exact=True)).get_by_role("alert")
