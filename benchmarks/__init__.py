"""hookbus beside its peers. Run `python -m benchmarks --help`."""

import os

# Set before any peer is imported: none of them may report home or look for a cloud's credentials.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    PYDANTIC_AI_NO_BANNER="1",
)
for _name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_API"))]:
    del os.environ[_name]
