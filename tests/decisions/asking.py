"""The service's decisions, called as the methods of a database are."""

from streamlearn.service import decisions
from streamlearn.service.view import Ask


def _asking(name):
    def ask(db, model, values=None, **options):
        asked = Ask(**{option: options.pop(option) for option in Ask.model_fields if option in options})
        return getattr(decisions, name)(db._context, model, values or {}, asked, **options)

    return ask


compare, choose, evaluate, select = map(_asking, ["compare", "choose", "evaluate", "select"])
