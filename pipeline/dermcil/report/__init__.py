"""Tables, figures and the HTML page, built from the result files of the evaluation stages."""
