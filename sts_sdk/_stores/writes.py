"""What each kind of store keeps of a write."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteRules:
    """The defaults describe a store that we know nothing about."""

    enforces_if_match_on_missing_key: bool = False
    ignores_conditions_on: frozenset[str] = frozenset()  # operations
    ignores_tags_on: frozenset[str] = frozenset()  # operations
    needs_unquoted_if_match: bool = False  # in a write
    marker_shares_path_with_object: bool = False  # a write or delete of `a/` then reaches the object `a`
    command_metadata: tuple[str, ...] = ()  # metadata names that make a PUT write other keys
    needs_equal_parts: bool = False  # all but the last
    has_full_object_crc: bool = True
    takes_source_condition_on_part: bool = True  # in UploadPartCopy
    needs_every_part_named: bool = False  # in Complete, so no part can be left out of the object


UNKNOWN = WriteRules()
MINIO = WriteRules(
    command_metadata=("snowball-auto-extract",),
)
SEAWEEDFS = WriteRules(
    enforces_if_match_on_missing_key=True,
    marker_shares_path_with_object=True,
)
CEPH = WriteRules(
    ignores_conditions_on=frozenset(["CompleteMultipartUpload", "CopyObject"]),
    ignores_tags_on=frozenset(["CreateMultipartUpload", "CopyObject"]),
    needs_unquoted_if_match=True,
    needs_every_part_named=True,
)
AWS = WriteRules(
    enforces_if_match_on_missing_key=True,
)
R2 = WriteRules(
    ignores_conditions_on=frozenset(["CopyObject"]),
    needs_equal_parts=True,
    has_full_object_crc=False,
    takes_source_condition_on_part=False,
)
GCS = WriteRules(
    ignores_conditions_on=frozenset(["PutObject", "CompleteMultipartUpload", "CopyObject"]),
    has_full_object_crc=False,
)
