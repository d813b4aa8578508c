// The upload page's output: viewer, download link and notices. Markup: templates/upload.html.
// Users' text reaches the page only through textContent.
"use strict";

raydent.ResultView = (() => {
  const getElement = (id) => document.getElementById(id);
  const createNotice = (textContent) =>
    Object.assign(document.createElement("p"), { textContent, className: "notice", role: "note" });

  return class {
    #viewer = getElement("viewer").viewer;
    #download = getElement("download");
    #displayed = null; // `{ scan, tooth }` of the result in the viewer.

    /** `model` is the body of GET /model. */
    showModel({ notices, model_version: version, update_error: updateError }) {
      getElement("notices").replaceChildren(...[updateError, ...notices].filter(Boolean).map(createNotice));
      getElement("version").textContent = `Model ${version}`;
    }

    /** Disables the download and dims the viewer, because they no longer match the fields. */
    invalidate() {
      URL.revokeObjectURL(this.#download.href);
      this.#download.removeAttribute("href");
      this.#setBusy(true);
    }

    clear() {
      this.invalidate();
      this.#viewer.show({ cases: [] });
      this.#download.hidden = true;
      this.#displayed = null;
      getElement("rejections").replaceChildren();
    }

    /**
     * Shows `result`, the response for `scan` and `options`, and returns a status message.
     * `outcomeText` names a result that is not the typical one.
     */
    show(model, result, scan, { from, to, tooth }, outcomeText) {
      const teeth = result.changes.map((change) => change.tooth);
      if (result.chosen_index === null) {
        throw new Error(`Not translated: ${result.refused.join("; ")}. Enter ${teeth.join(" or ")} for the other side.`);
      }
      this.showModel({ ...model, ...result });
      getElement("rejections").replaceChildren(...result.refused.map((reason) => createNotice(`Left unchanged: ${reason}`)));
      // With an age model, the slider of years replaces the viewer's morph slider.
      getElement("viewer").classList.toggle("without-morph", Boolean(model.ages));
      const captions = [`Before: ${from}`, `After: ${to}`].map((text) => text + (model.ages ? " years" : ""));
      if (outcomeText) captions[1] += `, ${outcomeText}`;
      const nameSuffix = [to, ...outcomeText.split(" ")].filter(Boolean).join("-");
      const isSameScan = this.#displayed?.scan === scan;
      this.#viewer.show(result.viewer, { preserveView: isSameScan, captions });
      // Without a tooth number, the tooth that the user selected in the viewer stays selected.
      if (tooth || this.#displayed?.tooth) this.#viewer.select(result.chosen_index);
      this.#displayed = { scan, tooth };
      Object.assign(this.#download, {
        href: URL.createObjectURL(new Blob([raydent.decodeBase64(result.file_base64)])),
        download: scan.path.split("/").at(-1).replace(/(?=\.[^.]*$)/, () => `-${nameSuffix}`),
        hidden: false,
      });
      this.#setBusy(false);
      return teeth.length > 1 ? `The download has teeth ${teeth.join(" and ")} changed.` : "";
    }

    #setBusy(isBusy) {
      this.#download.ariaDisabled = getElement("result").ariaBusy = String(isBusy);
    }
  };
})();
