"""The two types of artifact in a store: versions and catalogues. Each has a manifest and parts, stored as a bundle."""

import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import ValidationError

from item2vec.index.core.errors import CorruptionError
from item2vec.index.store import migrations
from item2vec.index.store.bundle import Bundle
from item2vec.index.store.manifest import CatalogueManifest, ManifestRecord, VersionManifest
from item2vec.index.store.parts import (
    REQUIRED_RANKER_TABLES,
    ArtifactParts,
    CatalogueParts,
    PartDict,
    VersionParts,
    make_missing_part_error,
)

ManifestT = TypeVar("ManifestT", bound=ManifestRecord)
PartsT = TypeVar("PartsT", bound=ArtifactParts)


@dataclass(eq=False)
class Artifact(Generic[ManifestT, PartsT]):
    DIRECTORY: ClassVar[str]
    REMEDY: ClassVar[str]  # appended to the message of a `CorruptionError`
    MIGRATION_STEPS: ClassVar[dict[int, list[migrations.MigrationStep]]]

    manifest: ManifestT
    parts: PartsT
    name: str = "unpublished"
    source_bundle: Bundle | None = field(default=None, repr=False)  # keeps the files mapped

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> Self:
        """Migrate `bundle` to the current format and validate it. Raise `CorruptionError` if it is invalid."""
        manifest, parts = copy.deepcopy(bundle.manifest), PartDict(bundle.parts)
        migrations.apply_migrations(cls.MIGRATION_STEPS, bundle.format_version, manifest, parts)
        try:
            return cls(*cls._validate_contents(manifest, parts), bundle.name, bundle)
        except ValidationError as error:
            field_path = ".".join(map(str, error.errors()[0]["loc"]))
            raise CorruptionError(f"is damaged: its manifest has no valid {field_path}") from None

    @staticmethod
    def _validate_contents(manifest: dict[str, Any], parts: dict[str, Any]) -> tuple[ManifestT, PartsT]:
        raise NotImplementedError

    @classmethod
    def make_corruption_error(cls, name: str, cause: CorruptionError | str) -> CorruptionError:
        return CorruptionError(f"The {cls.__name__.lower()} {name} {cause}. {cls.REMEDY}")

    def to_bundle(self) -> Bundle:
        return Bundle(self.manifest.to_json(), self.parts.to_dict(), self.name)

    def get_stored_manifest(self) -> dict[str, Any]:
        """Return the manifest as it is stored, without migrations."""
        return (self.source_bundle or self.to_bundle()).build_manifest()


class Version(Artifact[VersionManifest, VersionParts]):
    """A trained model. It is immutable once published."""

    DIRECTORY, REMEDY, MIGRATION_STEPS = "versions", "Roll back or train again.", migrations.VERSION_MIGRATIONS

    @staticmethod
    def _validate_contents(manifest: dict[str, Any], parts: dict[str, Any]) -> tuple[VersionManifest, VersionParts]:
        validated_manifest = VersionManifest.model_validate(manifest)
        for name in ("context", *REQUIRED_RANKER_TABLES) if validated_manifest.ranker else ():
            if name not in parts:
                raise make_missing_part_error(name)
        return validated_manifest, VersionParts.from_dict(parts)


class Catalogue(Artifact[CatalogueManifest, CatalogueParts]):
    """The shop's products, with their attributes and stock."""

    DIRECTORY, MIGRATION_STEPS = "catalogues", migrations.CATALOGUE_MIGRATIONS
    REMEDY = (
        "Pass a complete catalogue, with its stock, to `item2vec catalog FILE` or `train --catalog`. "
        "--force accepts one without stock."
    )

    @staticmethod
    def _validate_contents(manifest: dict[str, Any], parts: dict[str, Any]) -> tuple[CatalogueManifest, CatalogueParts]:
        return CatalogueManifest.model_validate(manifest), CatalogueParts.from_dict(parts)
