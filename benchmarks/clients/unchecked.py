"""sts_sdk with `verify=False`, to show what the check of a download costs."""

from . import ours


class Adapter(ours.Adapter):
    async def download(self, key, path):
        await self.bucket.download_file(key, path, verify=False)
