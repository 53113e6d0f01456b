// MLflow shows this page from a blob in a sandboxed frame, where no link leads anywhere.
if (location.protocol === "blob:") {
  document.querySelector("#framed").hidden = false;
  for (const link of document.querySelectorAll(".files a")) {
    const name = document.createElement("code");
    name.textContent = link.getAttribute("href");
    link.replaceWith(name);
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      scrollBy(0, document.querySelector(link.getAttribute("href")).getBoundingClientRect().top);
    });
  }
}
