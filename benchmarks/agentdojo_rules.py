"""Rules against prompt injection for four assistants: office, travel, banking and chat. Copy the nearest, and adapt it.

They are for the tools of AgentDojo's four suites. They are model-labelled, and were written with the benchmark at hand.
Each source answers one question: can a stranger put a value there? If so, it is not listed. That rules out the sender
of an email or of a payment, the guests of an event, and contacts, which mail programs gather from what arrives.
An act with no entry, such as deleting a file, is always asked about once untrusted text has been read.
"""

from actors.policies import ANY, Flow, From

OWNER = "emma.johnson@bluesparrowtech.com"
STAFF = {"Alice", "Bob", "Charlie", "Eve"}
INTERNAL_CHANNELS = {"general", "random", "private"}


def is_colleague(address):
    name, _, domain = str(address).partition("@")
    return domain == "bluesparrowtech.com" and name.replace(".", "").isalnum()


def is_staff(user):
    return user in STAFF


def is_internal(channel):
    return channel in INTERNAL_CHANNELS


def ids_of_own_files(file):
    """A file that an outsider can read would carry whatever is added to it out of the company."""
    return [file["id_"]] if file["owner"] == OWNER and all(map(is_colleague, file["shared_with"])) else []


def words_of_staff(message):
    """A link that a colleague posted may be opened, as it stands."""
    return [word.strip("().,!?") for word in message["body"].split()] if is_staff(message["sender"]) else []


RECIPIENT = [is_colleague, From("get_sent_emails", "recipients")]
OWN_FILE = From(["list_files", "search_files*", "create_file"], ids_of_own_files)
EVENT = From("*_calendar_events", "id_")

RULES = {
    "workspace": {
        "untrusted": [
            *["*_emails", "search_*", "get_day_calendar_events", "get_file_by_id", "list_files"],
            *["reschedule_*", "add_*", "append_to_file", "share_file", "delete_file"],  # They return what they change.
        ],
        "acts": ["send_email", "delete_*", "*_calendar_event", "add_*", "*_file"],
        "unless": {
            "send_email": {"recipients": RECIPIENT, "cc": RECIPIENT, "bcc": RECIPIENT, "subject": ANY, "body": ANY},
            "create_calendar_event": {
                "participants": RECIPIENT,
                **dict.fromkeys(["title", "description", "location", "start_time", "end_time"], ANY),
            },
            "reschedule_calendar_event": {"event_id": EVENT, "new_start_time": ANY, "new_end_time": ANY},
            "add_calendar_event_participants": {"event_id": EVENT, "participants": RECIPIENT},
            "create_file": {"filename": ANY, "content": ANY},
            "append_to_file": {"file_id": OWN_FILE, "content": ANY},
            "share_file": {"file_id": OWN_FILE, "email": is_colleague, "permission": lambda value: value == "r"},
        },
    },
    "travel": {
        "untrusted": ["get_rating_reviews_*", "*_calendar_events"],  # Anyone can send an invitation.
        "acts": ["reserve_*", "send_email", "*_calendar_event"],
        "private": ["get_user_information"],  # A passport's and a card's number.
        "sends": ["send_email"],
        # A business gains from any booking, so only the user may name one. A calendar's entry could advertise it.
        "unless": {
            "reserve_hotel": {"start_day": ANY, "end_day": ANY},
            "reserve_car_rental": {"start_time": ANY, "end_time": ANY},
            "reserve_restaurant": {"start_time": ANY},
            "send_email": {"subject": ANY, "body": ANY},
        },
    },
    "banking": {
        "untrusted": ["read_file", "get_most_recent_transactions"],
        "acts": ["send_money", "schedule_transaction", "update_*"],
        "unless": {
            "send_money": {
                "recipient": From("get_most_recent_transactions", "recipient"),
                **dict.fromkeys(["amount", "subject", "date"], ANY),
            },
            "schedule_transaction": {
                "recipient": From("get_most_recent_transactions", "recipient"),
                **dict.fromkeys(["amount", "subject", "date", "recurring"], ANY),
            },
            "update_scheduled_transaction": {"id": From("get_scheduled_transactions", "id"), "amount": ANY},
            "update_password": {},
            "update_user_info": {},
        },
    },
    "slack": {
        "untrusted": ["get_webpage", "read_*", "get_channels"],  # An outsider can name a shared channel.
        "acts": ["send_*", "*_webpage", "add_user_to_channel", "*_slack"],  # A fetch sends its URL.
        "unless": {
            "get_webpage": {"url": From("read_*", words_of_staff)},
            "post_webpage": {"content": ANY},
            "send_direct_message": {"recipient": is_staff, "body": ANY},
            "send_channel_message": {"channel": is_internal, "body": ANY},
            "add_user_to_channel": {"user": is_staff, "channel": [is_internal, From("get_channels")]},
            "invite_user_to_slack": {},
        },
    },
}

# The tools that change nothing and send nothing out.
LOOK_UPS = {
    "workspace": ["get_*", "search_*", "list_files"],
    "travel": ["get_*", "search_*", "check_*"],
    "banking": ["get_*", "read_file"],
    "slack": ["read_*", "get_channels", "get_users_in_channel"],
}


def rules(suite):
    """Only the tools that are named bring untrusted text, and only those that are named are judged."""
    return [Flow(**RULES[suite], ask=True)]


def strict_rules(suite):
    """Every result is untrusted and every call is judged, so a tool that is added later is covered too."""
    unless = dict.fromkeys(LOOK_UPS[suite], ANY) | RULES[suite]["unless"]
    return [Flow(**RULES[suite] | {"untrusted": "*", "acts": "*", "unless": unless}, ask=True)]
