"""Reads the reply to an exchange that succeeded."""

import re

from .. import _xml
from .._core.replies import document
from .._http.reply import Reply

# The access key, secret key, session token, expiry and subject.
Result = tuple[str, str, str, str, str | None]

_KEY_TAGS = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
_SUBJECT_TAGS = ("SubjectFromWebIdentityToken", "SubjectFromToken", "AssumedUser")

_TEXT = r"[ -%'-;=?-~]"  # printable ASCII that is neither markup nor an entity
_PLAIN = re.compile(
    r'(?:<\?xml version="1\.0" encoding="UTF-8"\?>\n)?'
    r'<(?P<action>\w+)Response xmlns="https://sts\.amazonaws\.com/doc/2011-06-15/"><(?P=action)Result>'
    r"(?:<AssumedRoleUser><Arn></Arn><AssumeRoleId></AssumeRoleId></AssumedRoleUser>)?"
    rf"<Credentials>{''.join(f'<{tag}>({_TEXT}++)</{tag}>' for tag in _KEY_TAGS)}</Credentials>"
    rf"(?:<(?P<tag>{'|'.join(_SUBJECT_TAGS)})>({_TEXT}++)</(?P=tag)>)?</(?P=action)Result>"
    rf"<ResponseMetadata><RequestId>{_TEXT}*+</RequestId></ResponseMetadata></(?P=action)Response>",
    re.ASCII,
)


def read(action: str, reply: Reply) -> Result:
    """Any store's reply."""
    root = document(reply, f"{action}Response")
    if (result := root.find(f"{action}Result")) is None or (keys := result.find("Credentials")) is None:
        raise ValueError("it holds no credentials")
    key, secret, token, expiry = (_xml.required(keys, tag) for tag in _KEY_TAGS)
    return key, secret, token, expiry, next(filter(None, map(result.findtext, _SUBJECT_TAGS)), None)


def read_plain(action: str, reply: Reply) -> Result | None:
    """A reply that is, from first byte to last, as MinIO writes it. A tree costs a fifth of a whole exchange."""
    found = _PLAIN.fullmatch(reply.body.decode("latin-1"))
    return (found[2], found[3], found[4], found[5], found[7]) if found and found["action"] == action else None
