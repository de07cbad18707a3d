"""The shapes of common credentials, which are `Redact.KEYS`.

Text that the runtime makes by itself, from an exception or a `str()`, is scrubbed of them with no policy listed: nobody
chose to show it, and it may quote a command line or a URL. Where it can, a pattern begins with a literal, which makes
the search quick.
"""

import re

PLACEHOLDER = "[redacted]"

# After a vowel, `sk` and `rk` end a word: task-admin-..., network_test_...
MODEL_KEY = (
    r"sk-(?:(?<![aeiou]sk-)(?<!\bAsk-)|(?<=%[0-9a-f]{2}sk-)|(?=ant-[a-z]{3,5}\d\d-))"
    r"(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{16,}|[A-Za-z0-9]{32,})"
)
STRIPE_KEY = r"[rs]k_(?:(?<![aeiou].k_)|(?<=%[0-9a-f]{2}.k_))(?:live|test)_[A-Za-z0-9]{16,}"
# Digits after the colon are a port, if what follows them ends the host.
URL_PASSWORD = r"://[^\s:/@\"?#\[]{0,128}+:(?!\d{1,5}(?:[?#,;)|'<>\\]|[^!-~]))[^\s/@\"]{1,256}+@"

KEYS = (
    MODEL_KEY,  # Anthropic, OpenAI
    r"A[KS]IA[A-Z0-9]{16}",  # AWS key ids
    r"(?i)aws_?secret_?access_?key[\"' :=]{1,6}[a-z0-9/+]{40}",
    r"AIza[A-Za-z0-9_-]{35}",  # Google
    r"gh[opsur]_[A-Za-z0-9]{36,}",
    r"github_pat_[A-Za-z0-9_]{22,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",  # Slack
    STRIPE_KEY,
    r"eyJ(?<![A-Za-z0-9_-]eyJ)[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]*",  # JSON Web Tokens
    r"[Bb]earer [A-Za-z0-9._~+/-]{20,}=*",
    URL_PASSWORD,
    # A key whose end was cut off is still most of a key.
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----[\s\S]*?(?:-----END [A-Z ]{1,40}-----|\Z)",
)


def scrub_keys(text: str) -> str:
    """Return `text` with a placeholder for each credential in it."""
    for pattern in reversed(KEYS):  # The widest come last, and a narrow match inside one would break it up.
        text = re.sub(pattern, PLACEHOLDER, text)
    return text
