// Offers the vendor's list price and context window in a model's form.
import { postForm } from "./autosave.js";
import { draft } from "./draft.js";
import { createElement, formatNumber, formatString, settings, strings, toText } from "./page.js";

const LOOKUP_DELAY_MS = 300;

/** Return an element that shows the offer for `model`, and follows the draft while it is in the page. */
export function renderListPriceOffer(model, getName, onApply) {
  const element = createElement("div.notice.info.list-price", { role: "status", hidden: true });
  let timer;
  let latestLookup;

  function showOffer(offer) {
    const hasOwnCurrency = (draft.data.currency ?? offer.currency) !== offer.currency;
    const fields = Object.entries(offer.fields ?? {}).filter(
      ([key]) => key === "context_window" || !hasOwnCurrency,
    );
    element.hidden = fields.every(([key, value]) => toText(model[key]) === toText(value));
    const applyFields = () => {
      draft.edit(() => {
        if (!hasOwnCurrency) delete model.cost_per_k;
        Object.assign(model, Object.fromEntries(fields));
      });
      onApply();
    };
    const values = fields
      .filter(([, value]) => typeof value === "number")
      .map(([key, value]) => `${strings.fields[key]} ${formatNumber(value)}`);
    element.replaceChildren(
      createElement("span", {}, formatString(strings.listPrice, { ...offer, values: values.join(" · ") })),
      createElement("button.small", { onclick: applyFields }, strings.useListPrice),
    );
  }

  async function lookUpOffer() {
    const query = { provider: toText(model.provider), model: toText(model.model ?? getName()) };
    const lookup = (latestLookup = postForm(settings.urls.get_list_price, query));
    const offer = await lookup;
    if (lookup === latestLookup && draft.data) showOffer(offer);
  }

  function scheduleLookup() {
    clearTimeout(timer);
    if (element.isConnected) timer = setTimeout(lookUpOffer, LOOKUP_DELAY_MS);
    else draft.removeEventListener("change", scheduleLookup);
  }

  draft.addEventListener("change", scheduleLookup);
  timer = setTimeout(lookUpOffer);
  return element;
}
