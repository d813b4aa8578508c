// The upload page's file selection: finds the scans among chosen files, and each one's labels.
// An entry is `{ path, file }`, where `path` includes the directories of a dropped directory.
"use strict";

raydent.FileSelection = (() => {
  const MAX_DROPPED_FILES = 5000;

  const getSuffix = ({ path }) => /\.[^./]*$/.exec(path)?.[0].toLowerCase();
  const getStem = ({ path }) => path.replace(/\.[^./]*$/, "").toLowerCase();
  const isHidden = ({ name }) => name.startsWith("."); // Includes macOS's `._NAME.obj`.

  async function* walkDirectory(directory) {
    const reader = directory.createReader();
    for (;;) {
      // Each call returns the next batch, of at most 100 children in Chromium.
      const children = await new Promise(reader.readEntries.bind(reader));
      if (children.length === 0) return;
      for (const child of children.filter((each) => !isHidden(each))) {
        if (child.isDirectory) yield* walkDirectory(child);
        else yield { path: child.fullPath.slice(1), file: await new Promise(child.file.bind(child)) };
      }
    }
  }

  return class {
    /** Each is `{ path, file, labels }`, where `labels` is an entry or undefined. */
    scans = [];
    #scanSuffixes;
    #lastAddedLabels = null; // A JSON file that was added alone: its scan may come next.

    constructor(scanSuffixes) {
      this.#scanSuffixes = scanSuffixes;
    }

    static createEntries(files) {
      return [...files].map((file) => ({ path: file.name, file }));
    }

    static async readDroppedEntries(dataTransfer) {
      // `dataTransfer` is readable only until the first await.
      const items = [...dataTransfer.items]
        .filter(({ kind }) => kind === "file")
        .map((item) => ({ handle: item.webkitGetAsEntry(), file: item.getAsFile() }));
      const entries = [];
      for (const { handle, file } of items) {
        const itemEntries = handle?.isDirectory ? walkDirectory(handle) : this.createEntries([file]);
        const previousCount = entries.length;
        for await (const entry of itemEntries) {
          if (entries.push(entry) > MAX_DROPPED_FILES) {
            throw new Error(`${file.name} has over ${MAX_DROPPED_FILES} files. Drop a subfolder.`);
          }
        }
        if (entries.length === previousCount) throw new Error(`The folder ${file.name} is empty.`);
      }
      return entries;
    }

    /** The path of a JSON file that is waiting for its scan, if any. */
    get unpairedLabelsPath() {
      return this.scans.length === 0 ? this.#lastAddedLabels?.path : undefined;
    }

    clear() {
      this.scans = [];
      this.#lastAddedLabels = null;
    }

    /**
     * Scans among `entries` replace the selection; a single JSON file is attached to `currentScan`
     * or kept for the next scan. Materials, textures and other files are ignored.
     * Returns whether `currentScan` stays selected. Throws if `entries` has nothing usable.
     */
    addEntries(entries, currentScan) {
      const scans = entries.filter((entry) => this.#scanSuffixes.includes(getSuffix(entry)));
      const jsonEntries = entries.filter((entry) => getSuffix(entry) === ".json");
      if (scans.length > 0) {
        this.#replaceScans(scans, jsonEntries, currentScan);
        return false;
      }
      if (jsonEntries.length === 1) return this.#addLabels(jsonEntries[0], currentScan);
      const subject = entries.length === 1 ? `${entries[0].path} is not` : `None of the ${entries.length} files is`;
      throw new Error(`${subject} a scan: the name must end in ${this.#scanSuffixes.join(", ")}.`);
    }

    #replaceScans(scans, jsonEntries, previousScan) {
      const candidates = [...jsonEntries];
      const added = this.#lastAddedLabels;
      if (added && candidates.length === 0) {
        // Never the previous scan's own labels: two patients' files often have the same name.
        const isNamedForNewScan = (scan) => getStem(scan) === getStem(added) && getStem(scan) !== getStem(previousScan);
        if (!previousScan || scans.some(isNamedForNewScan)) candidates.push(added);
      }
      const labelsByStem = new Map(candidates.map((entry) => [getStem(entry), entry]));
      const onlyLabels = scans.length === 1 && candidates.length === 1 ? candidates[0] : undefined;
      this.scans = scans
        .map((scan) => ({ ...scan, labels: labelsByStem.get(getStem(scan)) ?? onlyLabels }))
        .sort((first, second) => first.path.localeCompare(second.path, undefined, { numeric: true }));
      this.#lastAddedLabels = null;
    }

    #addLabels(labels, currentScan) {
      this.#lastAddedLabels = labels;
      // A scan that has labels is complete, so further labels belong to the scan that comes next.
      const isAttached = Boolean(currentScan) && !currentScan.hasValidLabels;
      if (isAttached) currentScan.labels = labels;
      else this.scans = [];
      return isAttached;
    }
  };
})();
