import pytest

from actors import Agent, tool
from actors.bridges.cedar import Cedar
from actors.testing import ScriptedModel, call, dispatch
from hookbus import BeforeToolCallEvent

POLICIES = """
@id("staff") permit (principal in Team::"support", action, resource);
permit (principal, action == Action::"look", resource == Agent::"desk");
@id("small-refunds") forbid (principal, action == Action::"refund", resource) when { context.input.amount > 100 };
@id("small-tips") forbid (principal, action == Action::"tip", resource)
when { context.input.amount.greaterThan(decimal("5.0")) };
@id("own-files") forbid (principal, action == Action::"open", resource) unless { context.input.owner == principal };
"""
ENTITIES = [{"uid": {"type": "User", "id": "ann"}, "attrs": {}, "parents": [{"type": "Team", "id": "support"}]}]
CEDAR = Cedar(POLICIES, principal=lambda event: event.context, entities=ENTITIES)
ANN, BOB = ("User", "ann"), ("User", "bob")


@pytest.mark.parametrize(
    ("user", "tool_name", "input", "refusal"),
    [
        (ANN, "refund", {"amount": 100, "note": None, "tags": ["a", None], "big": 10**30, "tiny": 1e-9}, None),
        (ANN, "refund", {"amount": 101}, "the policy small-refunds forbids it"),
        (ANN, "refund", {}, "the policy small-refunds could not be evaluated"),
        (ANN, "refund", {"amount": "999"}, "the policy small-refunds could not be evaluated"),
        (ANN, "refund", {"amount": 10**30}, "the policy small-refunds could not be evaluated"),
        (ANN, "tip", {"amount": 5.0}, None),
        (ANN, "tip", {"amount": 5.01}, "the policy small-tips forbids it"),
        (ANN, "tip", {"amount": 5.00001}, "the policy small-tips could not be evaluated"),
        (ANN, "open", {"owner": {"__entity": {"type": "User", "id": "ann"}}}, "its input has the key __entity"),
        (BOB, "look", {}, None),
        (BOB, 'look" || "', {}, "no policy permits it"),
        (BOB, "refund", {"amount": 1}, "no policy permits it"),
        ('User::"ann"', "refund", {"amount": 1}, None),
        (("User", r"\u{61}nn"), "refund", {"amount": 1}, "no policy permits it"),
        (("User", 'O"Neil\\'), "look", {}, None),
        (r'User::"\u{61}nn"', "refund", {"amount": 1}, "it is not known who it is made for"),
        (("User", None), "look", {}, "it is not known who it is made for"),
        ("bob", "look", {}, "Cedar could not read the request"),
        (None, "look", {}, "it is not known who it is made for"),
    ],
)
async def test_verdicts(user, tool_name, input, refusal):
    event = BeforeToolCallEvent(agent="desk", tool_name=tool_name, input=input, context=user)
    cancel = (await dispatch(event, CEDAR)).event.cancel
    expected = refusal and ("cedar_denied", f"This call to {tool_name} is refused: {refusal}.")
    assert (cancel and (cancel.code, cancel.message)) == expected


@pytest.mark.parametrize(
    "rule",
    [
        "context.input.n == 7",
        'decimal("7.0") == context.input.n',
        "!(context.input.n != 7)",
        '!(context.input.n != decimal("7.0"))',
        "(context.input.n != 7) == false",
        "[6, 7].contains(context.input.n)",
        '[decimal("7.0")].contains(context.input.deep.n)',
        "context.input.all.containsAny([7])",
        "context.input.deep == {n: 7}",
        "context.input.n + 1 == 8",
        'context.input.n < 8 && context.input.n.greaterThan(decimal("6.5"))',
    ],
)
async def test_a_rule_holds_however_the_number_is_written(rule):
    policies = f"permit (principal, action, resource); forbid (principal, action, resource) when {{ {rule} }};"
    cedar, reasons = Cedar(policies, principal=lambda event: ANN), []
    for n in (7, 7.0, 9, 9.0):
        event = BeforeToolCallEvent(tool_name="pay", input={"n": n, "deep": {"n": n}, "all": [n]})
        cancel = (await dispatch(event, cedar)).event.cancel
        reasons.append(cancel and cancel.message)
    assert reasons == ["This call to pay is refused: the policy policy1 forbids it."] * 2 + [None] * 2


async def test_an_agent_runs_only_what_is_permitted():
    @tool
    async def refund(amount: int) -> int:
        """Refund."""
        return amount

    model = ScriptedModel([[call("refund", amount=5), call("refund", amount=500)], "done"])
    async with Agent(model, tools=[refund], hooks=[CEDAR]) as agent:
        result = await agent.invoke("go", context=ANN)
    assert [each.status for each in result.tool_calls] == ["ok", "cancelled"]
    assert [(made.subscriber, made.code) for made in result.decisions] == [("Cedar", "cedar_denied")]


def test_what_cannot_be_read_is_refused_at_construction():
    with pytest.raises(ValueError, match="policies cannot be read"):
        Cedar("permit (", principal=str)
    with pytest.raises(ValueError, match="entities cannot be read"):
        Cedar("\ufeff" + POLICIES, principal=str, entities=[{"uid": 1}])
    with pytest.raises(TypeError, match="principal takes a function"):
        Cedar(POLICIES, principal=ANN)
