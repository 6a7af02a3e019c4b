const cases = [...document.querySelectorAll("details")];
const texts = cases.map((element) => element.textContent.toLowerCase());
document.querySelector("input").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  cases.forEach((element, place) => (element.hidden = !texts[place].includes(wanted)));
});
