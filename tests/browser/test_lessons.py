import re

from playwright.sync_api import expect

from engine.common.glossary import define
from engine.lessons import use_def


def write(app, text):
    app.page.get_by_role("textbox", name="The graph").fill(text)
    app.page.keyboard.press("Control+Enter")
    app.settle()


def test_the_heft_lesson_is_finished_by_clicks_and_arrives_at_80(app):
    app.open("Lessons")
    app.press("4. HEFT")
    app.press("task 3")
    expect(app.page.get_by_text("Right.")).to_be_visible()
    app.press("P1")
    expect(app.page.get_by_text("On P1, task 1 would finish at 14.")).to_be_visible()
    choices = {1: "P3", 3: "P3", 4: "P2", 2: "P1", 5: "P3", 6: "P2", 9: "P2", 7: "P3", 8: "P1", 10: "P2"}
    place = app.page.get_by_role("button", name="P1").bounding_box()
    for task, processor in choices.items():
        assert app.page.get_by_role("button", name="P1").bounding_box() == place  # the pointer need not move
        expect(app.page.get_by_text(f"Task {task} has the highest rank left")).to_be_visible()
        app.press(processor)
    expect(app.page.get_by_text("Makespan 80, as in the paper")).to_be_visible()


def test_each_other_lesson_answers_a_prediction_and_then_an_experiment_and_all_is_kept(app):
    def shows(text):
        expect(app.page.get_by_text(text).first).to_be_visible()

    app.open("Lessons")
    app.press("4")
    shows("The answer is: 2.")
    expect(app.page.get_by_role("button", name="2", exact=True)).to_have_count(0)
    app.node("@1").click()
    expect(app.inspector).to_contain_text("@1 Mul")
    write(app, use_def.GRAPH.replace("h, h", "h, x"))
    shows("The input now has 2 uses.")

    app.press("Next lesson")
    app.press("2")
    shows("2 Permutes,")
    expect(app.page.locator(".node.operation")).to_contain_text(["pool = MaxPool", "= Conv", "= Conv", "total = Add"])
    app.press("left")
    shows("3 Permutes,")

    app.press("3. ExecTime")
    app.press("not implemented")
    app.page.get_by_label("µs").fill("700")
    app.press("Record")  # with no Enter before it
    shows("the table answers: 700 µs.")
    app.press("Record “not implemented”")
    app.press("Record")
    shows("the table answers: not implemented.")

    app.press("5. Lifespans")
    app.press("3,072")
    shows("prefix, a view of a")
    app.page.get_by_text("is a view, not a copy").click()
    shows("The arena: 2,112 bytes")

    app.press("6. Greedy")
    app.press("90")
    for buffer, offset in {"B": 50, "A": 70, "C": 0, "D": 30}.items():
        app.page.get_by_label(f"Offset of {buffer}").fill(str(offset))
        app.page.keyboard.press("Enter")
        app.settle()
        if buffer == "B":
            shows("not valid, because buffers overlap")
    shows("That meets the lower bound")

    app.press("Start again")
    app.press("Bring my work back")
    app.page.reload()
    shows("That meets the lower bound")
    app.open("Lessons")  # as a new tab would
    expect(app.page.get_by_role("radio", name="✓")).to_have_text([re.compile(f"^{n}") for n in (1, 3, 5, 6)])
    app.press("1. Use-def ✓")
    expect(app.page.get_by_role("textbox", name="The graph")).to_have_value(re.compile(r"Mul\(h, x\)"))


def test_a_student_edits_a_graph_and_sees_it_planned_again(app):
    app.open("Lessons")
    app.press("Playground")
    expect(app.page.get_by_text("4 Permutes,")).to_be_visible()
    write(app, "input x: float32[4]\ny = Tanhh(x)\noutput y")
    expect(app.page.get_by_role("alert")).to_contain_text("Line 2")
    write(app, "input x: float32[4]\ny = Tanh(x)\noutput y")
    expect(app.page.get_by_text("0 Permutes,")).to_be_visible()
    app.press("Open it in the other pages")
    expect(app.page).to_have_title("Overview · Glassrun")
    expect(app.node("@0")).to_contain_text("y = Tanh")
    expect(app.inspector).to_contain_text("gpu")


def test_a_tooltip_and_a_lesson_give_the_glossarys_definition(app):
    definition = define("Permute").replace("**", "")
    app.open("Schedule?model=diamond")
    app.page.get_by_test_id("stMain").get_by_test_id("stMarkdown").get_by_test_id("stTooltipHoverTarget").hover()
    expect(app.page.get_by_test_id("stTooltipContent")).to_contain_text(definition)
    app.open("Lessons")
    app.press("2. Permutes")
    expect(app.page.get_by_test_id("stMain")).to_contain_text(definition)
