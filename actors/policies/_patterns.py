"""Ready-made patterns for `Redact`. Where it can, each begins with a literal, which makes the search quick."""

KEYS = (
    r"sk-(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{16,}|[A-Za-z0-9]{32,})",  # Anthropic, OpenAI
    r"A[KS]IA[A-Z0-9]{16}",  # AWS key ids
    r"(?i)aws_?secret_?access_?key[\"' :=]{1,6}[a-z0-9/+]{40}",
    r"AIza[A-Za-z0-9_-]{35}",  # Google
    r"gh[opsur]_[A-Za-z0-9]{36,}",
    r"github_pat_[A-Za-z0-9_]{22,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}",  # Slack
    r"[rs]k_(?:live|test)_[A-Za-z0-9]{16,}",  # Stripe
    r"eyJ(?<![A-Za-z0-9_-]eyJ)[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]{8,}+\.[A-Za-z0-9_-]*",  # JSON Web Tokens
    r"[Bb]earer [A-Za-z0-9._~+/-]{20,}=*",
    r"://[^\s:/@\"]{0,128}+:[^\s/@\"]{1,256}+@",  # A user and a password in a URL
    # A key whose end was cut off is still most of a key.
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----[\s\S]*?(?:-----END [A-Z ]{1,40}-----|\Z)",
)

_MAILBOX = "[A-Za-z0-9\u00c0-\u024f_.%+-]"

PERSONAL = (
    rf"(?<!{_MAILBOX}){_MAILBOX}++@(?:[A-Za-z0-9\u00c0-\u024f-]++\.){{1,8}}[A-Za-z]{{2,}}",
    # Payment cards, but not the decimals of a long number
    r"(?<!\d)(?<!\d\.)"
    r"(?:(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|65\d\d)(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?!\d)",
    r"(?<![\d-])\d{3}-\d\d-\d{4}(?![\d-])",  # US social security numbers
    r"\+[1-9](?:[ .()-]{0,2}\d){9,14}(?!\d)",  # International phone numbers
    r"(?<!\d)(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}(?!\d)",  # North American ones
    r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",  # IBANs
)
