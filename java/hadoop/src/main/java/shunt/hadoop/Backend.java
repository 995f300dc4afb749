package shunt.hadoop;

import java.io.IOException;

/** The parts that all of a mount's files share. */
record Backend(
    Store store,
    Stage stage,
    Catalog catalog,
    Downloads downloads,
    DirectoryPrefetch directories,
    Reader.Shares shares) {
  static Backend of(Store store, StoreOptions options) throws IOException {
    Stage stage = new Stage(options.stageDirectory);
    long eighth = options.memory / 8;
    Catalog catalog = new Catalog(store, 2 * eighth);
    DiskCache disk =
        options.cacheDirectory == null
            ? null
            : DiskCache.open(options.cacheDirectory, options.cacheSize);
    Downloads downloads =
        new Downloads(store, catalog, new Blocks(5 * eighth), disk, options.prefetches);
    return new Backend(
        store,
        stage,
        catalog,
        downloads,
        new DirectoryPrefetch(store, catalog, downloads, eighth),
        new Reader.Shares());
  }

  Reader reader(Version version) {
    return new Reader(version, store.open(version), downloads, shares);
  }
}
