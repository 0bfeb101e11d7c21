"""Names with characters that are special in HTML, SVG, Matplotlib, Jinja, Newick or spreadsheets."""

TAXA = [
    "</script><script>window.ran=1</script>",
    '=SUM(1,"2")',
    "$\\frac{a$ & $b_$",
    "_Müller's  ñandú 鳥",
    "<img src=x onerror=window.ran=1>",
    "{{ 7*7 }}]]><!--",
]
POPULATIONS = ["=Côte <i>d'Azur</i>", '$x^$ & "N/S"']
LOCI = ["@<u>cyt b</u>", "-$1$"]
