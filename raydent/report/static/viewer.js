// The controls, list and legend around a Stage. Its markup is in templates/viewer.html.
// Users' text reaches the page only through textContent.
"use strict";

raydent.decodeBase64 = (base64) => {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
};

raydent.Viewer = (() => {
  const TYPED_ARRAYS = { float32: Float32Array, int8: Int8Array, uint16: Uint16Array, uint32: Uint32Array };

  function decodeArray({ type, base64 }) {
    return new TYPED_ARRAYS[type](raydent.decodeBase64(base64).buffer);
  }

  function decodeTooth({ before, after, change, morphs }) {
    const decodeSurface = (surface) =>
      Object.fromEntries(Object.entries(surface).map(([name, array]) => [name, decodeArray(array)]));
    const first = decodeSurface(before);
    const last = { ...(morphs ? first : {}), ...decodeSurface(after) };
    return { before: first, after: last, change: decodeArray(change), morphs };
  }

  function createElement(tag, textContent, onclick = null) {
    return Object.assign(document.createElement(tag), { textContent, onclick });
  }

  return class Viewer {
    #root;
    #stage = null;
    #section;
    #data;
    #tooth;
    #selectedIndex = 0;
    #captions;

    /** Binds to the `viewer` macro's element, and stores this instance in `root.viewer`. */
    constructor(root) {
      this.#root = root;
      root.viewer = this;
      try {
        this.#stage = new raydent.Stage(root.querySelector("canvas"));
      } catch (error) {
        console.warn(error);
        this.#getPart("no-webgl").hidden = false;
      }
      this.#section = new raydent.Section(root.querySelector("svg"));
      for (const name of ["morph", "colored", "section-enabled", "section-angle", "section-offset"]) {
        this.#getPart(name).oninput = () => this.#updateDisplay();
      }
      const data = JSON.parse(this.#getPart("data").textContent);
      if (data) this.show(data);
    }

    /**
     * Replace the teeth with those of `data`, which comes from `build_viewer_data`. `captions` name
     * the two panels. With `preserveView`, the camera and the selected tooth are unchanged.
     */
    show(data, { preserveView = false, captions = ["Before", "After"] } = {}) {
      this.#captions = captions;
      this.#data = data;
      this.#root.hidden = data.cases.length === 0;
      if (this.#root.hidden) return;
      this.#showScale(data.scale);
      this.#getPart("views").replaceChildren(
        ...Object.keys(data.views).map((name) => createElement("button", name, () => this.setView(name))),
      );
      this.#getPart("list").replaceChildren(
        ...data.cases.map(({ title }, index) => createElement("button", title, () => this.select(index))),
      );
      this.#getPart("list").hidden = data.cases.length === 1;
      if (!preserveView) this.setView("oblique");
      this.select(preserveView && this.#selectedIndex < data.cases.length ? this.#selectedIndex : 0, { preserveView });
    }

    select(index, { preserveView = false } = {}) {
      const tooth = this.#data.cases[index];
      this.#selectedIndex = index;
      [...this.#getPart("list").children].forEach((button, buttonIndex) => {
        button.setAttribute("aria-pressed", buttonIndex === index);
      });
      this.#getPart("title").textContent = tooth.title;
      this.#getPart("facts").replaceChildren(
        ...tooth.facts.flatMap(([name, value]) => [createElement("dt", name), createElement("dd", value)]),
      );
      this.#getPart("morph").parentElement.hidden = !tooth.morphs;
      this.#tooth = decodeTooth(tooth);
      this.#stage?.setTooth(this.#tooth);
      if (tooth.view && !preserveView) this.#stage?.setViewDirection(tooth.view);
      this.#updateDisplay();
    }

    /** From 0, before, to 1, after. */
    setMorph(fraction) {
      this.#getPart("morph").value = 100 * fraction;
      this.#updateDisplay();
    }

    /** "occlusal", "buccal" or "oblique". */
    setView(name) {
      this.#stage?.setViewDirection(this.#data.views[name]);
    }

    #getPart(name) {
      return this.#root.querySelector(`[data-part="${name}"]`);
    }

    #updateDisplay() {
      if (!this.#tooth) return;
      const percent = this.#tooth.morphs ? this.#getPart("morph").valueAsNumber : 100;
      const [before, after] = this.#captions;
      const captions = [before, percent === 100 ? after : `${percent}% of the change`];
      this.#root.querySelectorAll(".viewer-caption").forEach((caption, panel) => {
        caption.textContent = captions[panel];
      });
      const morph = percent / 100;
      const isSectionEnabled = this.#getPart("section-enabled").checked;
      const planeOptions = {
        degrees: this.#getPart("section-angle").valueAsNumber,
        offsetFraction: this.#getPart("section-offset").valueAsNumber,
      };
      this.#getPart("section").hidden = !isSectionEnabled;
      const plane = isSectionEnabled ? this.#section.draw(this.#tooth, { ...planeOptions, morph, captions }) : null;
      this.#stage?.setDisplayOptions({ morph, colored: this.#getPart("colored").checked, plane });
    }

    #showScale({ limitMm, neutralMm, stops, tickLabels }) {
      const ramp = stops.map(([mm, rgb]) => ({
        fraction: 0.5 + mm / (2 * limitMm),
        color: `rgb(${rgb})`,
      }));
      const steps = ramp.map(({ fraction, color }) => `${color} ${100 * fraction}%`);
      this.#getPart("ramp").style.background = `linear-gradient(to right, ${steps})`;
      this.#getPart("ticks").replaceChildren(...tickLabels.map((label) => createElement("span", label)));
      this.#getPart("legend").textContent =
        `Change in mm. Loss is negative; within \u00b1${neutralMm} mm is left uncoloured.`;
      this.#stage?.setScale(ramp, limitMm);
    }
  };
})();
