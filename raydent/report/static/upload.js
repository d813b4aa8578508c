// The upload page's controller. Every edit aborts the update in progress and invalidates the
// result, so a result is shown and downloadable only while it matches the fields.
"use strict";

(() => {
  const getElement = (id) => document.getElementById(id);
  const client = new raydent.Client(showStatus);
  const selection = new raydent.FileSelection(getElement("files").dataset.scanSuffixes.split(" "));
  const form = new raydent.OptionsForm(startUpdate);
  const resultView = new raydent.ResultView();
  const SAMPLE = { path: "sample.ply" }; // Fetched for each update, as it depends on the source.
  const TIMEOUT_MARGIN_S = 5; // So that the server's own 408 or 504 arrives first.
  let scan = null;
  let updateController = new AbortController();

  function showStatus(text, isError = false) {
    getElement("status").textContent = text;
    getElement("status").classList.toggle("error", isError);
  }

  /** Shows the button with the ID "cancel" or "retry", or neither. */
  function showAction(id) {
    for (const each of ["cancel", "retry"]) getElement(each).hidden = each !== id;
  }

  async function startUpdate(debounceMs = 0) {
    updateController.abort();
    const { signal } = (updateController = new AbortController());
    resultView.invalidate();
    getElement("confirm-source").hidden = true;
    showStatus(scan ? "Translating\u2026" : "");
    showAction(scan ? "cancel" : null);
    try {
      await new Promise((resolve) => setTimeout(resolve, debounceMs));
      showStatus(await runUpdate(signal));
      showAction(null);
    } catch (error) {
      if (signal.aborted) return;
      resultView.clear();
      showStatus(error.isSourceMismatch ? `This scan ${offerSourceConfirmation()}.` : error.message, true);
      showAction(error.isRetryable ? "retry" : null);
      if (error.status === 401) getElement("key-row").hidden = false;
      if (debounceMs === 0) error.field?.focus();
    }
  }

  /** Shows the button that overrides the server's source check, and returns that check's result. */
  function offerSourceConfirmation() {
    const { from, to } = form.readOptions();
    const textContent = `It is \u201c${from}\u201d: translate it anyway`;
    Object.assign(getElement("confirm-source"), { textContent, hidden: false });
    return `looks like \u201c${to}\u201d already, not \u201c${from}\u201d`;
  }

  /** Translates `scan` with the current fields, and resolves to a status message. */
  async function runUpdate(signal) {
    // The server may have switched to a model with other domains since the last update.
    const model = await client.requestJson("model", { signal });
    signal.throwIfAborted();
    form.configure(model);
    resultView.showModel(model);
    getElement("key-row").hidden = true;
    getElement("form").hidden = false;
    if (!scan) return selection.unpairedLabelsPath ? "Now add the scan that these labels belong to." : "";

    const options = form.readOptions();
    const body = await createRequestBody(model, options, signal);
    const query = new URLSearchParams({ ...options, format: "view" });
    if (form.isSourceInferred && scan !== SAMPLE) query.delete("from");
    const timeoutS = 2 * model.limits.seconds + TIMEOUT_MARGIN_S;
    const result = await client.requestJson(`translate?${query}`, { body, signal, timeoutS });
    signal.throwIfAborted();
    scan.hasValidLabels = Boolean(scan.labels);
    for (const tooth of result.source_mismatches) {
      const index = result.refused.findIndex((reason) => reason.startsWith(`tooth ${tooth} `));
      result.refused[index] = `tooth ${tooth} ${offerSourceConfirmation()}`;
    }
    return resultView.show(model, result, scan, options, form.describeOutcome(options.outcome));
  }

  async function createRequestBody({ limits }, { from }, signal) {
    const body = new FormData();
    if (scan === SAMPLE) {
      body.append("scan", await client.request(`sample.ply?${new URLSearchParams({ from })}`, { signal }), SAMPLE.path);
      return body;
    }
    for (const [name, { file }] of Object.entries({ scan, ...(scan.labels && { labels: scan.labels }) })) {
      if (file.size > limits.megabytes * 1e6) {
        throw new Error(`${file.name} is over the limit of ${limits.megabytes} MB.`);
      }
      // fetch would report an unreadable file as a network error.
      const content = await file.arrayBuffer().catch(() => {
        throw new Error(`${file.name} was changed or moved, or cannot be read. Choose it again.`);
      });
      body.append(name, new Blob([content]), file.name);
    }
    return body;
  }

  function selectScan(nextScan) {
    // Values that were entered while no scan was selected are meant for this one.
    if (scan && scan !== nextScan) form.clearScanFields();
    scan = nextScan;
    const names = [scan?.file?.name ?? scan?.path, scan?.labels?.file.name, selection.unpairedLabelsPath];
    getElement("chosen").textContent = names.filter(Boolean).join(", ");
    getElement("drop").classList.add("filled");
    getElement("scan-row").hidden = selection.scans.length < 2;
    resultView.clear();
    startUpdate();
  }

  function addEntries(entries) {
    if (entries.length === 0) return;
    if (selection.addEntries(entries, scan === SAMPLE ? null : scan)) return selectScan(scan);
    getElement("scan-index").replaceChildren(...selection.scans.map(({ path }) => new Option(path)));
    selectScan(selection.scans[0] ?? null);
  }

  /** Wraps an event handler, so that its error appears in the status line. */
  const withErrorStatus = (handler) => async (event) => {
    try {
      await handler(event);
    } catch (error) {
      showStatus(error.message, true);
    }
  };

  getElement("choose").onclick = () => getElement("files").click();
  getElement("files").onchange = withErrorStatus(({ target }) => {
    const entries = raydent.FileSelection.createEntries(target.files);
    target.value = ""; // So that the same file can be chosen again.
    addEntries(entries);
  });
  getElement("scan-index").onchange = ({ target }) => selectScan(selection.scans[target.selectedIndex]);
  getElement("sample").onclick = () => {
    selection.clear();
    selectScan(SAMPLE);
    form.fillDefaultSource();
  };
  // On the document, because a file dropped outside the box would navigate away from the page.
  document.ondragover = document.ondragleave = (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", event.type === "dragover");
  };
  document.ondrop = withErrorStatus(async (event) => {
    document.ondragleave(event);
    addEntries(await raydent.FileSelection.readDroppedEntries(event.dataTransfer));
  });
  getElement("cancel").onclick = () => {
    updateController.abort();
    resultView.clear();
    showStatus("Cancelled.");
    showAction("retry");
  };
  getElement("confirm-source").onclick = () => {
    form.confirmSource();
    startUpdate();
  };
  getElement("retry").onclick = () => startUpdate();
  getElement("unlock").onclick = withErrorStatus(() => {
    client.setApiKey(getElement("key").value);
    startUpdate();
  });
  getElement("key").onkeydown = ({ key }) => void (key === "Enter" && getElement("unlock").click());
  startUpdate();
})();
