// The demo shop's integration code: asks for consent, passes it to the widget, and stores the visitor id in a cookie
// for the checkout.

const consentBanner = document.getElementById("consent");

function applyStoredConsent() {
  const consent = localStorage.getItem("demo-consent");
  consentBanner.hidden = consent !== null;
  if (consent) document.documentElement.dataset.item2vecConsent = consent;
}

for (const button of consentBanner.querySelectorAll("button")) {
  button.addEventListener("click", () => {
    localStorage.setItem("demo-consent", button.value);
    applyStoredConsent();
  });
}

document.getElementById("privacy").addEventListener("click", () => {
  consentBanner.hidden = false;
  consentBanner.querySelector("button").focus();
});

document.addEventListener("item2vec:visitor", ({ detail }) => {
  const cookieValue = detail.visitorId ?? "; max-age=0";
  document.cookie = `demo_visitor=${cookieValue}; path=/shop; samesite=lax`;
});

for (const form of document.querySelectorAll("form[data-item]")) {
  form.addEventListener("submit", () => window.item2vec?.track("cart", form.dataset.item));
}

applyStoredConsent();
