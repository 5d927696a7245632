"""What a deployment's pods and its author may do."""

from tests.integration import serving


def test_pods_register_and_roll_out_without_leave_to_delete_registrations(ns):
    serving.serve(ns)
    serving.edit(ns, drainTimeout="1m")
    ns.wait_for("chat")
    account = f"system:serviceaccount:{ns.name}:chat-dynamo"
    requests = ns.audit(account)
    assert requests and not [each for each in requests if each["responseStatus"]["code"] == 403]
    answer = ns.kubectl("auth", "can-i", "delete", "dynamoworkermetadatas", f"--as={account}", check=False)
    assert answer.stdout.strip() == "no"
