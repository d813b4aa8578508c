// The upload page's option fields: source, target, tooth and outcome. Markup: templates/upload.html.
"use strict";

raydent.OptionsForm = (() => {
  const getElement = (id) => document.getElementById(id);
  const DEFAULT_TARGET_AGE = 70;
  const TYPING_DEBOUNCE_MS = 400;
  const SLIDER_DEBOUNCE_MS = 60;
  const WEAR_LABELS = { slow: "Slow", typical: "Typical", fast: "Fast" };
  const CHANGE_LABELS = { slow: "Small", typical: "Typical", fast: "Large" };
  const outcomeInputs = [...document.getElementsByName("outcome")];

  return class {
    #model = null;
    #isSourceConfirmed = false; // For the current scan and direction.

    /** `onEdit(debounceMs)` is called on every input event, before any field loses focus. */
    constructor(onEdit) {
      for (const id of ["from-age", "tooth"]) {
        getElement(id).oninput = () => onEdit(TYPING_DEBOUNCE_MS);
        getElement(id).onkeydown = ({ key }) => void (key === "Enter" && onEdit(0));
      }
      getElement("to-age").oninput = () => {
        this.#showTargetAge();
        onEdit(SLIDER_DEBOUNCE_MS);
      };
      for (const [id, otherId] of [["from-domain", "to-domain"], ["to-domain", "from-domain"]]) {
        getElement(id).oninput = ({ target }) => {
          if (this.#model.domains.length === 2) getElement(otherId).selectedIndex = 1 - target.selectedIndex;
          this.#isSourceConfirmed = false;
          onEdit(0);
        };
      }
      for (const input of outcomeInputs) input.oninput = () => onEdit(0);
    }

    /** `model` is the body of GET /model. The fields keep their values unless its choices differ. */
    configure(model) {
      const serializeChoices = (each) => JSON.stringify(each?.ages ?? each?.domains);
      const hasSameChoices = serializeChoices(model) === serializeChoices(this.#model);
      this.#model = model;
      this.#configureOutcomes(model);
      if (hasSameChoices) return;
      this.#isSourceConfirmed = false;
      for (const label of document.querySelectorAll("[data-for]")) {
        label.hidden = label.dataset.for !== (model.ages ? "ages" : "domains");
      }
      if (model.ages) this.#configureAges(model);
      else this.#configureDomains(model);
    }

    /** Clears the fields that describe one scan. With two domains, `from` follows from `to`. */
    clearScanFields() {
      getElement("tooth").value = getElement("from-age").value = "";
      this.#isSourceConfirmed = false;
      if (this.#model?.domains.length > 2) getElement("from-domain").value = "";
    }

    confirmSource() {
      this.#isSourceConfirmed = true;
    }

    /** With two domains, `from` only mirrors `to`, so the server checks it until it is confirmed. */
    get isSourceInferred() {
      return !this.#model.ages && this.#model.domains.length === 2 && !this.#isSourceConfirmed;
    }

    /** The words for a slow or fast `outcome`, such as "fast wear"; "" for the typical one. */
    describeOutcome(outcome) {
      if (outcome === "typical") return "";
      const words = this.#model.by_age ? `${WEAR_LABELS[outcome]} wear` : `${CHANGE_LABELS[outcome]} change`;
      return words.toLowerCase();
    }

    fillDefaultSource() {
      this.#getField("from").value ||= this.#model.default_source;
    }

    /** The query parameters of POST /translate. Throws if the source is blank. */
    readOptions() {
      const [from, to] = ["from", "to"].map((name) => this.#getField(name).value);
      if (!from) {
        const question = this.#model.ages ? "how old the patient was when scanned" : "which domain the scan is from";
        throw Object.assign(new Error(`Say ${question}.`), { field: this.#getField("from") });
      }
      const outcome = outcomeInputs.find(({ checked }) => checked).value;
      return { from, to, outcome, tooth: getElement("tooth").value.trim() };
    }

    #getField(name) {
      return getElement(`${name}-${this.#model.ages ? "age" : "domain"}`);
    }

    #configureOutcomes({ has_outcome_range: hasRange, by_age: isByAge }) {
      getElement("outcome-row").hidden = !hasRange;
      getElement("outcome-name").textContent = isByAge ? "Wear" : "Change";
      for (const input of outcomeInputs) {
        input.nextElementSibling.textContent = (isByAge ? WEAR_LABELS : CHANGE_LABELS)[input.value];
        if (!hasRange) input.checked = input.value === "typical";
      }
    }

    #configureAges({ ages, accepted_ages: [minAge, maxAge] }) {
      const range = { min: Math.ceil(minAge), max: Math.floor(maxAge) };
      Object.assign(getElement("from-age"), range);
      Object.assign(getElement("to-age"), range, { value: Math.min(DEFAULT_TARGET_AGE, Math.floor(ages[1])) });
      this.#showTargetAge();
    }

    #configureDomains({ domains, default_source: source }) {
      const targets = domains.filter((name) => name !== source);
      const createOptions = () => domains.map((name) => new Option(name, name));
      getElement("to-domain").replaceChildren(...createOptions());
      getElement("to-domain").value = targets.find((name) => name.toLowerCase() === "old") ?? targets.at(-1);
      const blankOptions = domains.length > 2 ? [new Option("choose\u2026", "")] : [];
      getElement("from-domain").replaceChildren(...blankOptions, ...createOptions());
      getElement("from-domain").value = domains.length > 2 ? "" : source;
    }

    #showTargetAge() {
      getElement("years").textContent = `${getElement("to-age").value} years`;
    }
  };
})();
